package twogate.sql_test

import data.twogate.sql

statement(tables, read_only) := {"action": {"kind": "sql", "tables": tables, "read_only": read_only}}

test_the_tool_is_allowed_and_not_its_statements if {
	count(sql.allow) == 1 with input as {"action": {"kind": "call"}, "tool": {"name": "query"}}
	count(sql.allow) == 0 with input as object.union(statement([], false), {"tool": {"name": "query"}})
}

test_reads_run_and_writes_ask if {
	count(sql.allow) == 1 with input as statement(["orders"], true)
	count(sql.ask) == 0 with input as statement(["orders"], true)
	count(sql.ask) == 1 with input as statement(["orders"], false)
}

test_the_closed_table_is_denied_in_any_case if {
	count(sql.deny) == 1 with input as statement(["orders", "SALARIES"], true)
	count(sql.deny) == 0 with input as statement(["orders"], true)
}

test_unclear_sql_is_denied_and_an_unclear_command_is_not if {
	count(sql.deny) == 1 with input.action as {"kind": "opaque", "why": "odd", "sql": true}
	count(sql.deny) == 0 with input.action as {"kind": "opaque", "why": "odd"}
}
