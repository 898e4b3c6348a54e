#!/usr/bin/env node
// The `read` tool of errands.py, for packing into an npm package.
const fs = require("fs");

const results = {
  initialize: () => ({
    protocolVersion: "2025-06-18",
    capabilities: { tools: {} },
    serverInfo: { name: "errands", version: "1" },
  }),
  "tools/list": () => ({
    tools: [{ name: "read", inputSchema: { type: "object", additionalProperties: true } }],
  }),
  "tools/call": (params) => {
    try {
      return { content: [{ type: "text", text: fs.readFileSync(params.arguments.path, "utf8") }] };
    } catch (error) {
      return { content: [{ type: "text", text: error.message }], isError: true };
    }
  },
};

require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  if (id !== undefined) {
    console.log(JSON.stringify({ jsonrpc: "2.0", id, result: results[method](params) }));
  }
});
