// The official TypeScript client: `node sdk_client.mjs FOLDER JOB`, where FOLDER has the SDK.
// It does what sdk_client.py does.
import { createRequire } from "node:module";

const require = createRequire(`${process.argv[2]}/`);
const { Client, StreamableHTTPClientTransport } = require("@modelcontextprotocol/client");

const { url, headers, steps } = JSON.parse(process.argv[3]);
const client = new Client({ name: "typescript", version: "1" });
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } }));
await client.listTools();
const told = {};
for (const step of steps) {
  const result = await client.callTool({ name: step.tool, arguments: step.input });
  told[step.id] = result.content.map((block) => block.text ?? "").join("\n");
}
const { tools } = await client.listTools();
await client.close();
console.log(JSON.stringify([told, tools.map((tool) => tool.name)]));
