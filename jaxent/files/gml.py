"""Parser for GML: normalises the dialects of its writers into the one that networkx reads."""

import re

import networkx as nx

# A backslash escapes a quote, unless that quote ends the line or the list, as in "C:\".
_TOKEN = re.compile(r'"(?:\\"(?![ \t]*(?:\n|\]|\Z))|[^"])*"|#[^\n]*|[\[\]\n"]|[^\s\[\]"]+')
_TRUE = ("1", "true")
_GRAPH, _EDGE = ["graph"], ["graph", "edge"]


def parse_gml(text: str) -> nx.MultiGraph:
    """Parse GML into a multigraph with string attributes, and a boolean `directed` on each edge."""
    try:
        normalised_text, directed_by_default = _normalise_text(text)
        graph = nx.parse_gml(normalised_text.split("\n"), label=None)
    except (nx.NetworkXError, ValueError, RecursionError) as error:
        raise ValueError(f"not valid GML: {error}") from None
    except (AttributeError, TypeError):
        raise ValueError(
            "not valid GML: each node and edge must be a list with one id, source or target."
        ) from None
    for _, attributes in graph.nodes(data=True):
        attributes["is_group"] = attributes.get("isGroup") in _TRUE
    for *_, attributes in graph.edges(data=True):
        flag = attributes.get("directed")
        attributes["directed"] = directed_by_default if flag is None else _is_true(flag)
    return graph


def _normalise_text(text: str) -> tuple[str, bool]:
    """Return GML for a multigraph with every value quoted, and the graph's `directed` flag.

    Quoting bypasses networkx's number syntax, which splits `1e-05` into three tokens. Line numbers
    are preserved for its error messages.
    """
    output: list[str] = []
    parent_keys: list[str] = []
    key = None
    directed_by_default = has_directed_edge = False
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token == "\n" or token.startswith("#"):
            output.append(token if token == "\n" else "")
        elif token == "]" and key is None and parent_keys:
            if parent_keys == _GRAPH:
                is_directed = directed_by_default or has_directed_edge
                output.append(f"multigraph 1 directed {is_directed:d}")
            parent_keys.pop()
            output.append(token)
        elif token in ("]", '"') or (key is None and not re.match(r"[^\W\d]", token)):
            line_number = text.count("\n", 0, match.start()) + 1
            raise ValueError(f"unexpected {token[:40]!r} on line {line_number}.")
        elif key is None:
            key = re.sub(r"\W", "_", token, flags=re.ASCII).lstrip("_0123456789") or "unnamed"
        elif token == "[":
            parent_keys.append(key)
            output.append(f"{key} [")
            key = None
        else:
            value = token[1:-1] if token.startswith('"') else token
            if key == "directed" and _is_true(value):
                directed_by_default |= parent_keys == _GRAPH
                has_directed_edge |= parent_keys == _EDGE
            # networkx rejects parallel edges that have the same `key`.
            if key not in ("key", "multigraph") and (key, parent_keys) != ("directed", _GRAPH):
                value = value.replace('\\"', "&quot;").replace("&apos;", "'")
                output.append(f'{key} "{" ".join(map(str.strip, value.splitlines()))}"')
            output.append("\n" * token.count("\n"))
            key = None
    return " ".join(output), directed_by_default


def _is_true(flag: object) -> bool:
    return str(flag).lower() in _TRUE
