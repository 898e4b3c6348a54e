// The official TypeScript client. It makes the requests on stdin, and prints what it made of each.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

const [installed, command, ...args] = process.argv.slice(2);
const sdk = (name) => createRequire(installed)(`@modelcontextprotocol/sdk/${name}.js`);
const capabilities = { elicitation: { form: {}, url: {} }, sampling: {} };
const client = new (sdk("client/index").Client)({ name: "test", version: "1" }, { capabilities });
const types = sdk("types");
const heard = [];
const hear = (answer) => (message) => (heard.push(message.params), answer);
client.onerror = (error) => heard.push({ error: String(error) });
client.setNotificationHandler(types.LoggingMessageNotificationSchema, hear());
client.setNotificationHandler(types.ProgressNotificationSchema, hear());
client.setRequestHandler(types.ElicitRequestSchema, hear({ action: "decline" }));
const sampled = { model: "m", role: "assistant", content: { type: "text", text: "hi" } };
client.setRequestHandler(types.CreateMessageRequestSchema, hear(sampled));
await client.connect(new (sdk("client/stdio").StdioClientTransport)({ command, args, env: process.env }));
const answers = [];
for (const [method, params] of JSON.parse(readFileSync(0, "utf8"))) {
  answers.push(await client[method](params).catch((error) => ({ error: String(error) })));
}
console.log(JSON.stringify({ instructions: client.getInstructions(), answers, heard }));
await client.close();
