// The official SDK with its Events extension. Each line of FILE is an issue, so its events outlast a restart.
//
//     node event_server.mjs FILE push|poll         on stdio
//     node event_server.mjs FILE push|poll PORT    over HTTP
//
// It appends each cursor that it is asked about to FILE.cursors.

import { appendFileSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { McpServer, createMcpHandler } from "@modelcontextprotocol/server";
import { EventsExtension } from "@modelcontextprotocol/server/ext/events";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { z } from "zod";

const [file, mode, port] = process.argv.slice(2);
const titles = () => readFileSync(file, "utf8").split("\n").slice(0, -1);

const events = new EventsExtension({ checkIntervalMs: 100, defaultNextPollMs: 100 });
events.registerEvent("issue.opened", {
  description: "Somebody opened an issue.",
  inputSchema: z.object({ repo: z.string().meta({ "x-mcp-header": "Repo" }), first: z.number() }),
  payloadSchema: z.object({ number: z.number() }),
  delivery: { push: mode === "push", poll: mode === "poll" },
  check: async (_context, { first }, cursor) => {
    appendFileSync(`${file}.cursors`, `${cursor}\n`);
    const all = titles().map((_, index) => ({ eventId: `issue-${index}`, data: { number: first + index } }));
    return { events: cursor === null ? [] : all.slice(Number(cursor)), cursor: String(all.length) };
  },
});

/** @returns {McpServer} */
function tracker() {
  const server = new McpServer({ name: "tracker", version: "1.0.0" }, { extensions: [events] });
  server.registerTool(
    "get_issue",
    { inputSchema: z.object({ number: z.number() }) },
    /** @param {{number: number}} input */
    async ({ number }) => ({ content: [{ type: "text", text: `the title is ${titles()[number - 1]}.` }] }),
  );
  return server;
}

if (port === undefined) {
  serveStdio(tracker);
} else {
  const handler = createMcpHandler(tracker);
  /** @type {import("node:http").RequestListener} */
  const listener = async (incoming, outgoing) => {
    const { method, headers, url } = incoming;
    const body = method === "POST" ? await buffer(incoming) : undefined;
    const response = await handler.fetch(new Request(`http://localhost${url}`, { method, headers, body }));
    outgoing.writeHead(response.status, Object.fromEntries(response.headers));
    for await (const chunk of response.body ?? []) outgoing.write(chunk);
    outgoing.end();
  };
  createServer(listener).listen(Number(port), "127.0.0.1");
}
