"""What a column's name says of it."""

import re

# Each is a pattern for one word of a name.
ROW_ID = "request|req|impression|imp|event|session|search|query|trace|transaction|auction|bid|row|log|click|pv|view"
ID = "ids?|uuid|guid|code|key|token|[a-z]{3,}(?<!b|a|l|r|m|p)id|[a-z]id"
CATEGORY = (
    "zip|zipcode|postcode|ip|app|device|os|channel|brand|user|item|ad|adgroup|campaign|creative|advertiser|publisher|"
    "customer|site|domain|page|product|sku|shop|seller|author|movie|article|type|kind|class|cat|cate|category|"
    "categorical|sparse|group|segment|model|version|browser|slot|placement|region|country|city|occupation|source|"
    "network|carrier|status|hour|weekday|month"
)
AMOUNT = (
    "counts?|cnt|num|n|number|numeric|numerical|dense|float|double|total|sum|avg|mean|min|max|price|cost|amount|spend|"
    "revenue|income|age|views|clicks|visits|impressions|purchases|duration|seconds|secs|ms|minutes|days|length|len|"
    "size|width|height|weight|score|rate|ratio|rank|pos|position|depth|distance|qty|quantity|freq|frequency"
)
WHO = "user|uid|userid|customer|visitor|member|reader|viewer|cookie|device|ip"
WHAT = "item|itemid|ad|adid|adgroup|creative|article|product|sku|movie|video|news|song|app|campaign"
TIME = "[a-z]*time|[a-z]*stamp|date[a-z]*|day|hour|epoch|ts|at|dt|ds|when|shown|created"
LIST = "seq|sequence|list|history|hist|tags|genres|keywords|ids"
LABELS = ["labels?|target|y", "click|clicked|clk|isclick|ctr", "attributed|convert(ed)?|conversion", "outcome|response"]
OUTCOME = "click|clicked|clk|convert(ed)?|conversion|purchased?|buy|bought|ordered|install(ed)?|attributed|liked?"
RATING = "rating|stars|score|clicks"


def words(name: str) -> list[str]:
    """The words of a name such as `userID`, `user_id:token` or `C14`, in lower case."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+", name)]


def has_word(name: str, pattern: str) -> bool:
    return any(re.fullmatch(pattern, word) for word in words(name))


def without_type(name: str) -> str:
    """Some headers carry a type, as in `rating:float`."""
    return re.sub(r"\s*(:\s*\w+|\((int|float|double|string|text)\w*\))$", "", name)


def names_an_id(name: str) -> bool:
    return bool(re.fullmatch(ID, (words(without_type(name)) or [""])[-1])) or name.endswith(":token")


def names_an_entity(name: str) -> bool:
    return names_an_id(name) or bool(re.fullmatch(f"{WHO}|{WHAT}", (words(without_type(name)) or [""])[-1]))


def names_an_amount(name: str) -> bool:
    return has_word(name, AMOUNT) or bool(re.fullmatch(r"[Ii]_?[0-9]+", name))


def names_a_category(name: str) -> bool:
    """Anonymous logs call theirs C14, or by a bare number."""
    return has_word(name, CATEGORY) or bool(re.fullmatch(r"[Cc]_?[0-9]+|[0-9_]+", name))
