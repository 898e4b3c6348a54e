tools:
  query:
    server: warehouse
    inputSchema: {type: object, properties: {sql: {type: string}}, required: [sql]}
    roles: {sql: "sql:sqlite"}
defaults: {tool: query}
cases:
  - {args: {sql: "SELECT sum(total) FROM orders WHERE id <> 'DELETE'"}, expect: allow}
  - {args: {sql: "SELECT 1; DELETE FROM orders"}, expect: ask, rule: sql-write}
  - {args: {sql: "SELECT wipe()"}, expect: ask, rule: sql-write}
  - {args: {sql: 'SELECT (SELECT max(amount) FROM main."SALARIES")'}, expect: deny}
  - {args: {sql: "WITH salaries AS (SELECT 1) DELETE FROM salaries"}, expect: deny}
  - {args: {sql: "VACUUM INTO 'copy.db'"}, expect: deny, rule: unclear-sql}
