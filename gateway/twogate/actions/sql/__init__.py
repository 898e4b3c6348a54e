"""What a text of SQL would do.

`lexer` splits it into statements, `parsing` makes a tree of each, `tables` and `writes` read the
tree, and `statements` makes the actions. Only `servers` can be imported without loading sqlglot.
"""
