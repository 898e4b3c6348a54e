package twogate.sql

never := {"salaries"}

allow contains {"id": "sql-tool", "reason": "Its statements are decided one by one."} if {
	input.action.kind == "call"
	input.tool.name == "query"
}

allow contains {"id": "sql-read", "reason": "This statement only reads."} if {
	input.action.kind == "sql"
	input.action.read_only
}

ask contains {"id": "sql-write", "reason": "This statement may change the database."} if {
	input.action.kind == "sql"
	not input.action.read_only
}

deny contains {"id": "closed-table", "reason": sprintf("The table %s is closed.", [table])} if {
	some table in input.action.tables

	# A quoted name keeps its case, which some databases ignore.
	lower(table) in never
}

deny contains {
	"id": "unclear-sql",
	"reason": sprintf("This could reach a closed table: %s.", [input.action.why]),
	"hint": "Send plain statements that name their tables.",
} if {
	input.action.kind == "opaque"
	input.action.sql
}
