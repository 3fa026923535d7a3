// The official SDK as a client of `weir mcp serve`. It approves the first question only, and prints what happened.
//
//     node drive_weir.mjs legacy|REVISION COMMAND…

import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [era, command, ...args] = process.argv.slice(2);
const versionNegotiation = { mode: era === "legacy" ? era : { pin: era } };
const client = new Client({ name: "driver", version: "1.0.0" }, { capabilities: { elicitation: { form: {} } }, versionNegotiation });
/** @type {string[]} */
const questions = [];
/** @type {string[]} */
const progress = [];

client.setRequestHandler(
  "elicitation/create",
  /** @param {import("@modelcontextprotocol/client").ElicitRequest} request */
  async ({ params }) => (questions.push(params.message) === 1 ? { action: "accept", content: { approve: true } } : { action: "decline" }),
);
await client.connect(new StdioClientTransport({ command, args }));
const { tools } = await client.listTools();
/** @param {import("@modelcontextprotocol/client").Progress} step */
const onprogress = ({ message }) => void progress.push(message);
const result = await client.callTool({ name: "agent_main", arguments: { prompt: "go" } }, { onprogress });
await client.close();
console.log(JSON.stringify({ tools: tools.map(({ name }) => name), questions, progress, result }));
