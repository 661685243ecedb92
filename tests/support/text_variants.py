"""Text as editors save it, and with random changes, for the tests of parsers."""

import random
import re

TEXT_VARIANTS = {
    "clean": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "trailing space": lambda text: text.replace("\n", " \t\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "no last line end": str.rstrip,
    "upper case": str.upper,
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "a marker at the end": lambda text: f"{text}---\n",
    "comments after lines": lambda text: text.replace("\n", "  # my note\n"),
    "comments and markers": lambda text: f"# mine\n---\n{text}\n...\n",
}
FUZZ_TOKENS = [
    *"#.$~,osk+-x>v<^rgb01 \t\n\r:[]{}()|&*!'\"\\%\0\xa0\u2028\ufeffé🔑",
    *("  ", "- ", ": ", "---\n", "null", ".nan", "1e999", "uA", "u2", "leaf", " then ", " or "),
]


def generate_mutants(samples, count):
    """Yield samples in which a few characters, words or lines were changed."""
    rng = random.Random(0)
    for _ in range(count):
        text = rng.choice(samples)
        for _ in range(rng.choice([1, 1, 2, 4])):
            tokens = re.findall(rng.choice([r"(?s).", r"\w+|\W", r".*\n?"]), text) or [""]
            changes = [[], [rng.choice(tokens)], [rng.choice(FUZZ_TOKENS)]]
            position = rng.randrange(len(tokens))
            tokens[position : position + rng.randrange(2)] = rng.choice(changes)
            text = "".join(tokens)
        yield text
