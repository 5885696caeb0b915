"""The library's messages in the command's words: options, where Python has keywords."""

import re

_OPTIONS = (
    "categories|class_weight|date_format|decimal|encoding|features|folds|format|groups|header|ids|"
    "labels|memory_mb|metric|multi_label|null_values|positive|repeats|separator|skip_rows|target|"
    "threads|time_limit|weights|zero_based"
)
_SWITCHES = ("header", "multi_label", "zero_based")
_QUOTED = r"""'[^']*'|"[^"]*\""""
# Quoted text comes first, so that a cell or a name that looks like a keyword stays as it is.
_KEYWORD = re.compile(rf"(?<![\w=])(?:{_QUOTED})|\b({_OPTIONS})=(\[[^\]]*\]|{_QUOTED}|[-\w]*)")
_PHRASES = {
    r"dataset\(\.\.\., ([^)]*)\)": r"\1",
    r" (?:of|to) (?:dataset\(\) or )?read\(\)| when making the dataset": "",
    r" or drop_features\(\)|, or give a dict row one of those keys": "",
    r" or data\.one_against_rest\(label\)": "",
    r"fill it in by adding Impute\(\) to a chain before .*": "fill it in, as training had no gaps",
    r"(?:;|, or) add OneHot\(\).*": "; if it is categories, train with --categories",
}


def for_the_command(message: str) -> str:
    for phrase, words in _PHRASES.items():
        message = re.sub(phrase, words, message)
    return _KEYWORD.sub(_as_option, message)


def _as_option(found: re.Match[str]) -> str:
    name, value = found.groups()
    if name is None:
        return found[0]
    option = name.replace("_", "-")
    if name == "positive":
        return f"--positive {value}".rstrip()
    if value == "False":
        return f"--no-{option}"
    if value == "True":
        return f"--{option}" if name in _SWITCHES else f"--{option} 0"
    return f"--{option} {value.strip('[]').replace(', ', ',')}".rstrip()
