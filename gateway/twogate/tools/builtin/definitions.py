"""The built-in tools, as a model sees them."""

from twogate.model import JsonObject, Tool


def _text(description: str, *, empty: bool = False) -> JsonObject:
    return {"type": "string", "description": description} | ({} if empty else {"minLength": 1})


def _tool(name: str, description: str, *, read_only: bool = False, **arguments: JsonObject) -> Tool:
    schema = {
        "type": "object",
        "properties": arguments,
        "required": [key for key, value in arguments.items() if "default" not in value],
        "additionalProperties": False,
    }
    definition = {"name": name, "description": description, "inputSchema": schema}
    return Tool(name, definition | {"annotations": {"readOnlyHint": read_only}})


_PATH = _text("The file's path: absolute, or relative to the workspace.")

DEFINITIONS = {
    tool.name: tool
    for tool in (
        _tool(
            "read_file",
            "Read a text file. Of a long file you get the first and the last part.",
            read_only=True,
            path=_PATH,
        ),
        _tool(
            "write_file",
            "Create a text file, and any folders above it, or replace all of its content.",
            path=_PATH,
            content=_text("The whole new content.", empty=True),
        ),
        _tool(
            "edit_file",
            "Replace one piece of text in a file. The rest of the file stays as it is.",
            path=_PATH,
            old_text=_text("The exact text to replace. It must be in the file exactly once."),
            new_text=_text("What to put in its place.", empty=True),
        ),
        _tool(
            "search_codebase",
            "Find the lines that match a regular expression, as path:line:text. Skips binary "
            "files, secrets, links, and folders such as .git, .venv and node_modules.",
            read_only=True,
            pattern=_text("A Python regular expression."),
            path=_text("A file or folder to search.") | {"default": "."},
        ),
        _tool(
            "run_shell_command",
            "Run a bash command in the workspace, with no input, and get its output. Each call "
            "starts a new shell, and processes that it leaves in the background are ended.",
            command=_text("The command line."),
        ),
        _tool(
            "fetch_url",
            "Get the text at an http or https URL.",
            read_only=True,
            url=_text("The URL."),
        ),
    )
}
