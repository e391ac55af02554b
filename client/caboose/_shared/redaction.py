"""Replaces the secrets in a config, a command or a piece of text, before any of it is stored.

A secret is known by the name that it stands under, by its place in a URL, or by its issuer's prefix.
"""

from __future__ import annotations

import re
from typing import Any

REDACTED = "<redacted>"

# Patterns are compiled when first used, to keep the client's start short. Every repetition that can fail
# is bounded or anchored, so that the time grows only with the length of the text.
_WORD = r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+"
_LONGEST_NAME = 256
_SECRET_ANYWHERE = r"passw(or)?d|pass(phrase|code)|secret(?!ar|ion|ed)|credential|(api|access|private)_?key"
# "key" and "pass" have too many harmless uses to count unless a word before them says whose they are.
_SECRET_ENDING = (
    r"(^|_)(auth|authorization|bearer|cookies?|jwt)$|._pwd$|(github|gitlab)_pat$|web_?hooks?(_ur[il]s?)?$"
    r"|(admin|db|ftp|mail|mongo|pg|proxy|redis|smtp|sql|ssh|user)_?pass$"
    r"|(access|api|auth|hf|hub)_?token(s|_read|_write)$|^token_(github|hf|hub|value|wandb)$"
    r"|(account|anthropic|app|auth|aws|azure|client|comet|encryption|gemini|hf|ingest|kaggle|licen[cs]e"
    r"|groq|master|mistral|openai|openrouter|service|signing|ssh|storage|subscription|wandb)_?keys?$"
)
# Most numbers under such names are sizes and ids, as `secret_bits` and `num_token` are.
_SECRET_NUMBER = r"(passw(or)?d|pass|passphrase|passcode|pwd|secret|key|(access|api|auth)_?token)$"
# These say where a secret is kept, or what it is like.
_ABOUT_A_SECRET = r"_(dir|env|file|header|length|mode|name|path|provider|size|source|type|var|variable)$"
_VOCABULARY_TOKEN = (
    r"(^|_)(additional|answer|assistant|audio|begin|blank|boa|boi|bos|bow|class|cls|context|continuation"
    r"|decoder|delimiter|eoa|eod|eoi|eol|eos|eot|eow|end|extra|false|fill|fim|first|image|img|initializer"
    r"|input|instance|instruction|label|lang|language|last|mask|middle|modifier|negative|new|newline|next"
    r"|no|oov|output|pad|padding|patch|pause|per|placeholder|pool|pooling|positive|prefix|prompt|query"
    r"|rare|response|sentinel|sep|separator|silence|sos|sot|space|special|split|start|step|stop|sub|suffix"
    r"|target|task|text|think|thinking|trigger|true|unk|unknown|video|vision|word|yes)_?token$"
)
_MARKUP = r"\s*(<.*>|\[.*\]|\W*)\s*"  # such as </s> and [PAD], which no service hands out
_NO_VALUE = ("", "true", "false", "none", "null")
_SECTIONS = ("auth", "token")  # a mapping of this name holds ordinary settings too

_URL_PASSWORD = (
    r"""(://[^\s/:@\[]{0,256}:)(?!\d*/|\d+[?#,])(?:(?!://)[^\s"']){1,4096}?(?=@[^\s@/]{0,256}(?:[\s/]|$))"""
)
_URL_PASSWORD_OF_ADDRESS = r"(://[\w.+-]{1,256}@[\w.-]{1,256}:)[^\s/@]{1,4096}(?=@)"  # as in me@corp:pw@host
# Hugging Face, GitHub, GitLab, Groq, OpenAI, Anthropic, Slack, Google, W&B, a JWT, and any token in a header.
_ISSUED = (
    r"(?<![\w-])((hf|gh[opsu]|gsk)_[A-Za-z0-9]{30,}|sk-[A-Za-z0-9]{32,}"
    r"|(github_pat_|glpat-|sk-(ant|or|proj)-|xox[abprs]-|AIza|wandb_v1_)[\w-]{20,}|eyJ[\w-]{8,}\.eyJ[\w.-]{8,}"
    r"|(?<=Bearer )[\w.~+/=-]{20,}|(?<=Authorization: Basic )[\w+/=]+)"
)
_PRIVATE_KEY = r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----)[^-]+"
# Whoever has a webhook's URL can post to it, so all that follows the service's own part is a secret.
_WEBHOOK = (
    r"(?i)(hooks\.(?:slack|slack-gov|zapier)\.com/|discord(?:app)?\.com/api/(?:v\d+/)?webhooks/"
    r"|webhook\.office\.com/|outlook\.office(?:365)?\.com/webhook/|api\.telegram\.org/bot|hc-ping\.com/"
    r"|maker\.ifttt\.com/|webhook:https?://[^\s/]{1,256}/|/(?:web)?hooks?/(?=[a-z-]{0,64}\d)(?=[a-z\d-]{20}))"
    r"""[^\s"',]+"""
)
_URL_SIGNATURE = (
    r"(?i)((?:[?&]|&amp;)(?:(?:sig|(?:x-\w{1,16}-)?signature)=|(?:key|code)=(?=[\w=-]{20})))"
    r"""[^\s&"',#]+"""
)
# A command's whole output passes here, and these are far quicker to look for than their patterns.
_SIGNS = {_WEBHOOK: ("hook", "telegram", "hc-ping", "ifttt"), _URL_SIGNATURE: "?&", _PRIVATE_KEY: ("-begin",)}
_URL_TOKEN = r"(https?://)[\w-]{20,256}(?=@)"  # Git hosts take a token in place of the user's name
_NAME = r"(?<![\w.-])(?:(--[\w.-]+)[ \t]+(?!--)|([\w.-]+)(?:=(?!=)|['\"]: ?(?=['\"])))"
_LINE_OF_YAML = r"""(?m)^([ \t-]{0,64}([\w.-]{1,256}): )('.*'|".*"|\S+)$"""
_NUMBER_IN_JSON = r"""(['"]([\w.-]+)['"]: ?)(\d+)"""
_VALUE = r""""([^"]*)"|'([^']*)'|([^\s&;"']+)"""


def _words(name: str) -> str:
    return "_".join(re.findall(_WORD, name[-_LONGEST_NAME:])).lower()


def _is_secret_number(name: str, value: object) -> bool:
    """0 and 1 are switches, as in `use_password`."""
    is_number = isinstance(value, (int, float)) and value not in (0, 1)
    return is_number and bool(re.search(_SECRET_NUMBER, _words(name))) and is_secret(name, "x")


def is_secret(name: str, value: str) -> bool:
    """Whether the string `value` is a secret when it stands under `name`."""
    name = name[-_LONGEST_NAME:]
    if value.strip().lower() in _NO_VALUE or value == f"<{name.upper()}>":  # the Trainer's own mask
        return False
    words = _words(name)
    if re.search(_SECRET_ANYWHERE, words):
        return not re.search(_ABOUT_A_SECRET, words)
    if words.endswith("token"):
        return not (re.search(_VOCABULARY_TOKEN, words) or re.fullmatch(_MARKUP, value[:256]))
    return name.lstrip("-") in ("pwd", "Pwd") or bool(re.search(_SECRET_ENDING, words))  # the shell's is PWD


def redact(value: Any, names: tuple[str, ...] = ()) -> Any:
    """A copy of plain JSON without its secrets. A list is also read as a command's arguments."""
    if isinstance(value, dict):
        outer = tuple(name for name in names if name.lower() not in _SECTIONS)
        # Kubernetes, among others, lists a variable as {"name": ..., "value": ...}.
        named = {"value": value["name"]} if isinstance(value.get("name"), str) else {}
        return {key: _redact_setting(named.get(key) or key, item, outer) for key, item in value.items()}
    if isinstance(value, list):
        pairs = zip([None, *value], value, strict=False)
        return [redact(_redact_argument(before, item), names) for before, item in pairs]
    if isinstance(value, str):
        return REDACTED if any(is_secret(name, value) for name in names) else redact_text(value)
    return value


def _redact_setting(name: str, value: object, outer: tuple[str, ...]) -> Any:
    """A number goes by its own name alone: a `port` under `credentials` is none."""
    if isinstance(value, (str, list, dict)):
        return redact(value, (*outer, name) if is_secret(name, "x") else outer)
    return REDACTED if _is_secret_number(name, value) else value


def _redact_argument(before: object, argument: object) -> object:
    """No shell is left to split an argument, so a value runs to its end, spaces included."""
    flag = before if isinstance(before, str) and re.fullmatch(r"-[\w.-]+", before) else ""
    if not isinstance(argument, str):
        return REDACTED if flag and _is_secret_number(flag, argument) else argument
    if flag and not argument.startswith("--") and is_secret(flag, argument):
        return REDACTED
    setting = re.fullmatch(r"(\+*[\w.-]+)=(.*)", argument, re.DOTALL)
    is_script = flag in ("-c", "-lc")
    return (
        f"{setting[1]}={REDACTED}" if setting and not is_script and is_secret(*setting.groups()) else argument
    )


def redact_by_form(text: str) -> str:
    """`text` without the secrets that need no name to be known: those in URLs, and well-known tokens."""
    if "@" in text and "://" in text:
        for pattern in _URL_PASSWORD, _URL_PASSWORD_OF_ADDRESS, _URL_TOKEN:
            text = re.sub(pattern, rf"\1{REDACTED}", text)
    lowered = text.lower()
    for pattern, signs in _SIGNS.items():
        if any(sign in lowered for sign in signs):
            text = re.sub(pattern, rf"\1{REDACTED}", text)
    return re.sub(_ISSUED, REDACTED, text)


def redact_text(text: str) -> str:
    """As `redact_by_form`, and also without the secrets in `--name value` and `NAME=value`."""
    text = redact_by_form(text)
    if "\n" in text:
        text = re.sub(_LINE_OF_YAML, _redact_line_of_yaml, text)
    if not any(sign in text for sign in ("=", "--", '":', "':")):
        return text
    text = re.sub(_NUMBER_IN_JSON, _redact_number_in_json, text)
    kept, position = [], 0
    for name in re.finditer(_NAME, text):
        # The name is judged first, as a harmless value may be long and hold further settings.
        if name.start() < position or not is_secret(name[1] or name[2], "x"):
            continue
        if value := re.compile(_VALUE).match(text, name.end()):
            start, end = value.span(value.lastindex or 0)
            secret = text[start:end]
            kept += [text[position:start], REDACTED if is_secret(name[1] or name[2], secret) else secret]
            position = end
    return "".join(kept) + text[position:]


def _redact_line_of_yaml(line: re.Match[str]) -> str:
    value = line[3].strip("'\"")
    is_hidden = _is_secret_number(line[2], float(value)) if value.isdecimal() else is_secret(line[2], value)
    return line[1] + REDACTED if is_hidden else line[0]


def _redact_number_in_json(setting: re.Match[str]) -> str:
    return f'{setting[1]}"{REDACTED}"' if _is_secret_number(setting[2], float(setting[3])) else setting[0]


def secrets_in(arguments: list[str]) -> set[str]:
    """What `redact` would take out of a command's arguments."""
    found: set[str] = set()
    for argument, redacted in zip(arguments, redact(arguments), strict=True):
        pattern = "(.*?)".join(map(re.escape, redacted.split(REDACTED)))
        if argument != redacted and (match := re.fullmatch(pattern, argument, re.DOTALL)):
            found.update(match.groups())
    return found
