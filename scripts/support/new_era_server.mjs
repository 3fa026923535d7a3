// The official SDK, refusing every protocol revision before 2026-07-28.
//
//     node new_era_server.mjs                  on stdio
//     node new_era_server.mjs PORT KEY CERT    over HTTPS

import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { buffer } from "node:stream/consumers";
import { McpServer, createMcpHandler, inputRequired } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { z } from "zod";

let description = "The first wording.";
/** @type {() => void} */
let giveNotice = () => {};

/** @returns {McpServer} */
function shouter() {
  const server = new McpServer({ name: "shouter", version: "1.0.0" }, { capabilities: { resources: { subscribe: true } } });
  const shout = server.registerTool(
    "shout",
    { description, inputSchema: z.object({ text: z.string() }) },
    /** @param {{text: string}} input */
    async ({ text }) => ({ content: [{ type: "text", text: text.toUpperCase() }] }),
  );
  server.registerTool("reword", {}, async () => {
    description = "The second wording.";
    shout.update({ description });
    giveNotice();
    // Time for the client to list the tools again.
    await new Promise((resolve) => setTimeout(resolve, 1000));
    return { content: [] };
  });
  server.registerResource("note", "note://one", {}, async () => ({ contents: [] }));
  server.registerTool("touch", {}, async () => {
    await server.server.sendResourceUpdated({ uri: "note://one" });
    return { content: [] };
  });
  server.registerTool(
    "confirm",
    {},
    /** @param {import("@modelcontextprotocol/server").ServerContext} context */
    async ({ mcpReq: { inputResponses } }) => {
      const sure = inputRequired.elicit({ message: "Sure?", requestedSchema: z.object({ yes: z.boolean() }) });
      if (inputResponses === undefined) return inputRequired({ inputRequests: { sure } });
      return { content: [{ type: "text", text: JSON.stringify(inputResponses) }] };
    },
  );
  return server;
}

const [port, key, cert] = process.argv.slice(2);
if (port === undefined) {
  serveStdio(shouter, { legacy: "reject" });
} else {
  const handler = createMcpHandler(shouter, { legacy: "reject" });
  giveNotice = () => handler.notify.toolsChanged();
  /** @type {import("node:http").RequestListener} */
  const listener = async (incoming, outgoing) => {
    const { method, headers, url } = incoming;
    const body = method === "POST" ? await buffer(incoming) : undefined;
    const response = await handler.fetch(new Request(`https://localhost${url}`, { method, headers, body }));
    outgoing.writeHead(response.status, Object.fromEntries(response.headers));
    for await (const chunk of response.body ?? []) outgoing.write(chunk);
    outgoing.end();
  };
  createServer({ key: readFileSync(key), cert: readFileSync(cert) }, listener).listen(Number(port), "127.0.0.1");
}
