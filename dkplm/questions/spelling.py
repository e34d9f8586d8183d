"""Spells questions along random paths of a graph, and questions that must be declined."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import accumulate
from random import Random

import numpy as np

from dkplm.core.deferred import Deferred
from dkplm.graph import signed
from dkplm.graph.walks import FIRST_EDGES, Walker
from dkplm.questions import words
from dkplm.questions.meaning import meaning_of
from dkplm.questions.wording import End, Wording, foreign_wordings, wordings_of
from dkplm.text.graph_sentences import FREQUENCY_POWER

yaml = Deferred("yaml")
DECLINED = {
    "unknown": 0.08,
    "ranking": 0.04,
    "comparing": 0.015,
    "negating": 0.02,
    "yes or no": 0.01,
    "arithmetic": 0.005,
}
"""The share of the questions that has each reason."""
WITH_CONDITION, WITH_DECOY, VAGUE = 0.14, 0.15, 0.04
OTHER_TOPIC = 0.25
"""The share that is about an entity drawn at random, so that the words decide the meaning, and not the topic's kind."""
_TOPIC, _CONDITION, _BEFORE, _AFTER = "\ue000\ue001\ue002\ue003"
"""Private characters, which hold the places of the two names and of what modifies a noun."""
_SAMPLED_EDGES, _STARTS, _MEMBERS = 2**24, 4096, 12
_CHOICE, _FIELD = re.compile(r"\[([^\[\]]*)\]"), re.compile(r"\{(\w+)\}")
_ALONE = {"person": "who", "place": "where", "date": "when"}

Fields = Callable[[str], str | None]


@cache
def grammar() -> dict[str, list[str]]:
    patterns = yaml.safe_load((words.FOLDER / "grammar.yaml").read_text(encoding="utf-8"))
    return patterns | {"off_topic": words.lines_of("off_topic.txt")}


@dataclass
class Spelled:
    text: str
    topic: tuple[int, int] | None
    """The characters that stand for the topic, which the model reads as a mask."""
    node: int
    path: Sequence[int] = ()
    conditions: dict[int, int] = field(default_factory=dict)
    """Each one's step, by its first character."""
    refusal: str = ""

    def meaning(self, hops: int) -> np.ndarray:
        return meaning_of(hops, self.path, list(self.conditions.values()), self.refusal)


class QuestionMaker:
    """Call it with a random generator for each question."""

    def __init__(self, walker: Walker, hops: int, *, use_book: bool = True) -> None:
        self.walker, self.hops = walker, hops
        self.wordings = [wordings_of(walker, relation, use_book=use_book) for relation in range(walker.relations)]
        self.foreign = foreign_wordings(one for some in self.wordings for one in some)
        self.nouns = [noun for some in self.wordings for _, tail in some for noun in tail.nouns] + grammar()["kinds"]
        self.nouns += [kind for some in self.wordings for one in some for end in one for kind in end.kinds]

    @cached_property
    def _starts(self) -> tuple[list[tuple[int, list[int]]], list[float]]:
        """Each step with some of the nodes that have it, and their cumulative weights."""
        graph, values = self.walker.graph, self.walker.values
        stride = (len(graph.relations) + values.num_statements) // _SAMPLED_EDGES + 1
        held = values.attributes[::stride].astype(np.int64) + graph.num_relations
        # An edge's far end has the reverse step.
        steps = np.concatenate([signed.reverse(graph.relations[::stride]), signed.incoming(held)])
        nodes = np.concatenate([graph.neighbours[::stride], values.rows[::stride] + graph.num_entities])
        steps[: len(steps) - len(held)] *= graph.relations[::stride] != signed.SELF
        steps = np.concatenate([steps, signed.outgoing(values.holder_attributes[::stride] + graph.num_relations)])
        nodes = np.concatenate([nodes, values.holders[::stride]])
        counts = np.bincount(steps)
        groups = np.split(nodes[steps.argsort(kind="stable")], counts.cumsum()[:-1])
        found = [(step, some[:: len(some) // _STARTS + 1].tolist()) for step, some in enumerate(groups) if step]
        found = [(step, some) for step, some in found if some]
        weights = (counts[step] ** FREQUENCY_POWER * (1.5 if signed.is_outgoing(step) else 1) for step, _ in found)
        return found, list(accumulate(weights))

    def __call__(self, random: Random) -> Spelled:
        return _Question(self, random).spell()

    def start(self, random: Random) -> tuple[int, int]:
        [(step, nodes)] = random.choices(self._starts[0], cum_weights=self._starts[1])
        return step, random.choice(nodes)


class _Question:
    """One question while it is spelled."""

    def __init__(self, maker: QuestionMaker, random: Random) -> None:
        self.maker, self.random, self.pick, self.grammar = maker, random, random.choice, grammar()
        [hops] = random.choices(range(1, maker.hops + 1), [1.5] + [1] * (maker.hops - 1))
        step, node = maker.start(random)
        self.path: list[int] = []
        self.nodes, self.edges = [node], [self._edges(node)]
        for _ in range(hops):
            # Turning back is always possible, so it would otherwise fill the questions of a sparse graph.
            onward = [one for one in self.edges[-1] if not self.path or one != signed.reverse(self.path[-1])]
            step = step if step in self.edges[-1] else self.pick(onward or list(self.edges[-1]))
            self.path.append(step)
            self.nodes.append(self.pick(self.edges[-1][step]))
            self.edges.append(self._edges(self.nodes[-1]))
            step = signed.reverse(step) if self.chance(0.15) else signed.SELF
        self.ends = [self._ends(step) for step in self.path]
        self.is_chain = self.chance(0.3)
        """Whether it keeps to nouns where it can, as in "the capital of Ada's country"."""
        self.needs_topic = False
        """Whether the words leave a relation unsaid."""
        self.modified = -1
        """The level whose noun has places for modifiers."""

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    def _edges(self, node: int) -> dict[int, list[int]]:
        edges, by_step = self.maker.walker.edges(np.array([node]), FIRST_EDGES), dict[int, list[int]]()
        for step, far in zip(edges.step.tolist(), edges.far.tolist(), strict=True):
            by_step.setdefault(step, []).append(far)
        return by_step

    def _ends(self, step: int) -> list[Wording]:
        """The relation's wordings, each as its near and its far end."""
        wordings = self.maker.wordings[signed.relation_of(step)]
        return wordings if signed.is_outgoing(step) else [(tail, head) for head, tail in wordings]

    def _kinds(self, level: int, ends: Sequence[End]) -> list[str]:
        """Those that this step and the node's others give it, likeliest first, and repeated by how well they agree."""
        others = [near for step in list(self.edges[level])[:8] for near, _ in self._ends(step)]
        votes = Counter(kind for end in (*ends, *others) for kind in end.kinds).most_common()
        return [kind for kind, count in votes for _ in range(count**2)] or self.grammar["kinds"]

    def _noun(self, nouns: Sequence[str], level: int = -2) -> str | None:
        if not nouns:
            return None
        noun = self.pick(nouns)
        noun = words.plural(noun) if self.chance(0.4) else noun
        noun = f"{self.pick(self.grammar['adjectives'])} {noun}" if self.chance(0.05) else noun
        return f"{_BEFORE}{noun}{_AFTER}" if level == self.modified else noun

    def _verb(self, verbs: Sequence[str]) -> dict[str, str]:
        if not verbs:
            return {}
        first, *rest = self.pick(verbs).split()
        if rest[1:] and rest[-1] == "by" and rest[-2] in words.PREPOSITIONS and self.chance(0.7):
            del rest[-2]
        if first == "be":
            aux = finite = self.pick(["is", "was", "are", "were"])
            base = reduced = []
        else:
            aux, base, reduced = self.pick(["did", "did", "does", "do"]), [first], [words.with_ending(first, "ing")]
            finite = self.pick([words.past(first), words.past(first), words.with_s(first), first])
        prep = rest[-1:] if rest and rest[-1] in words.PREPOSITIONS else []
        bare = rest[: len(rest) - len(prep)]
        forms = {"aux": [aux], "rest": base + rest, "bare": base + bare, "prep": prep, "finite": [finite, *rest]}
        forms |= {"reduced": reduced + rest, "bare_finite": [finite, *bare] if base + bare else []}
        forms["past"] = [words.past(first)] if base and not bare else []
        return {name: " ".join(parts) for name, parts in forms.items() if parts}

    def _wh(self, kinds: Sequence[str], level: int) -> str:
        if self.chance(0.45) and level != self.modified:
            return "who" if kinds[0] == "person" or (kinds is self.grammar["kinds"] and self.chance(0.5)) else "what"
        return f"{self.pick(['what', 'which', 'what', 'which', 'how many'])} {self._noun(kinds, level)}"

    def _fields(self, ends: Sequence[Wording], near_level: int, level: int, **given: str) -> Fields:
        """`level` is that of the far end. The words come from one of the wordings, drawn anew at each call."""
        near, far = self.pick([*ends, ends[-1]])
        own = self._kinds(near_level, [one for one, _ in ends])
        kinds = self._kinds(level, [one for _, one in ends])
        sibling = near_level + 2 if given.get("sibling") else -2
        verbs = {"v": self._verb(near.verbs), "w": self._verb(far.verbs)}
        adverbs = ["when", "where"] if kinds is self.grammar["kinds"] else [_ALONE.get(kinds[0], "who")]
        makers: Mapping[str, Callable[[], str | None]] = {
            "ns": lambda: self._noun(far.nouns, level),
            "b": lambda: self._noun(near.nouns),
            "k": lambda: self._noun(self.grammar["kinds"] if self.chance(0.08) else kinds, level),
            "own": lambda: self._noun(own, sibling),
            "wh": lambda: self._wh(kinds, level),
            "wh_own": lambda: self._wh(own, sibling),
            "wh_alone": lambda: _ALONE.get(kinds[0], self.pick(["what", "which", "who"])),
            "adverb": lambda: None if adverbs == ["who"] or "prep" not in verbs["v"] else self.pick(adverbs),
            "idiom": lambda: self.pick(far.questions).replace("{}", given["x"]) if far.questions else None,
            "kind_word": lambda: self.pick([word for word in ("kind", "type", "sort") if word in far.nouns] or [""]),
            "is": lambda: self.pick(["is", "is", "was", "are", "were"]),
            "example": lambda: self.maker.walker.node_label(self.nodes[level]),
            "other": lambda: self.maker.walker.node_label(self.maker.start(self.random)[1]),
            "noun": lambda: self._noun(self.maker.nouns),
            "number": lambda: str(self.pick([self.random.randint(2, 500), self.random.randint(1900, 2030)])),
            "superlative": lambda: self.pick(self.grammar["superlatives"]),
            "comparative": lambda: self.pick(self.grammar["comparatives"]),
        }
        return lambda name: given.get(name) or (makers[name]() if name in makers else verbs[name[0]].get(name[2:]))

    def _fill(self, patterns: Sequence[str], fields: Callable[[], Fields]) -> str | None:
        """A pattern for which there are words, if a few tries find one."""
        for _ in range(4):
            value_of = fields()
            for pattern in self.random.sample(patterns, min(len(patterns), 10)):
                parts = _FIELD.split(_CHOICE.sub(lambda choice: self.pick(choice[1].split("|")), pattern))
                if all(values := [value_of(name) for name in parts[1::2]]):
                    parts[1::2] = map(str, values)
                    return "".join(parts)
        return None

    def _turns_back(self, level: int) -> bool:
        return level > 1 and self.path[level - 1] == signed.reverse(self.path[level - 2])

    def _is_class(self) -> bool:
        """Whether the first step leads to many, and is most of what the topic has."""
        edges = self.edges[0]
        return len(edges[self.path[0]]) >= max(_MEMBERS, *map(len, edges.values()))

    def _with(self, patterns: Sequence[str], level: int, hops: int = 1, **given: str) -> str | None:
        """A pattern around the phrase of the level that lies so many hops before."""
        near = level - hops
        given |= {"x": self._phrase(near), "sibling": "yes" * (hops == 2)}
        return self._fill(patterns, lambda: self._fields(self.ends[near], near, near + 1, **given))

    def _phrase(self, level: int) -> str:
        if not level:
            named = self.modified == 0 or self.chance(0.15)
            kind = self._noun(self._kinds(0, [near for near, _ in self.ends[0]]), 0)
            return f"the {kind} {_TOPIC}" if named else f"the {_TOPIC}" if self.chance(0.04) else _TOPIC
        is_sibling = self._turns_back(level) and self.chance(0.5)
        phrase = self._with(self.grammar["siblings"], level, 2) if is_sibling else None
        vague = self.chance(0.5 if self.modified == level else VAGUE) and not self.ends[level - 1][-1][1].nouns
        # Clauses within clauses are hard to follow, so longer questions keep more to the plain patterns.
        patterns = self.grammar["nouns"] + self.grammar["verbs"]
        patterns += self.grammar["clauses"] * (len(self.path) == 1 or self.chance(0.25))
        phrase = phrase or (self._with(self.grammar["nouns"], level) if self.is_chain else None)
        phrase = phrase or (None if vague else self._with(patterns, level))
        self.needs_topic |= phrase is None
        return phrase or str(self._with(self.grammar["vague"], level))

    def _question(self) -> str:
        level, text = len(self.path), None
        if self._turns_back(level) and self.chance(0.3):
            text = self._with(self.grammar["sibling_questions"], level, 2)
        elif level == 1 and self._is_class() and self.chance(0.35):
            text, self.needs_topic = self._with(self.grammar["members"], level), True
        elif self.chance(0.35 if self.is_chain else 0.65):
            text = self._with([*self.grammar["questions"], *["{idiom}"] * 5], level)
        return text or str(self._with(self.grammar["around_phrase"], level, p=self._phrase(level)))

    def _with_condition(self) -> tuple[str, int, int]:
        """The text, the condition's node and its step. The node is -1 if the walk offers none."""
        last = len(self.path)
        level = last if self.chance(0.7) else self.random.randint(0, last)
        # A condition holds of the last level of its kind, so it is drawn from what no later level has.
        later = {step for edges in self.edges[level + 1 :] for step in edges}
        options = [(step, far) for step, some in self.edges[level].items() for far in some[:3] if step not in later]
        if not (options := [(step, far) for step, far in options if far not in self.nodes]):
            return self._question(), -1, signed.SELF
        (step, node), self.modified = self.pick(options), level
        text, self.modified, step = self._question(), -1, signed.reverse(step)

        def clause(kind: str) -> str | None:
            return self._fill(self.grammar[kind], lambda: self._fields(self._ends(step), level, level, x=_CONDITION))

        if _BEFORE not in text or (level == last and self.chance(0.45)):
            return f"{text} {clause('after_question')}", node, step
        if self.chance(0.45):
            return text.replace(_BEFORE, f"{_CONDITION} ", 1), node, step
        return text.replace(_AFTER, f" {clause('after_noun')}", 1), node, step

    def _declined(self, refusal: str) -> str:
        last = len(self.path)
        if refusal == "unknown":
            if self.chance(0.35) or not self.maker.foreign:
                return self.pick(self.grammar["off_topic"]).replace("{}", _TOPIC)
            self.ends[-1 if self.chance(0.7) else self.random.randrange(last)] = [self.pick(self.maker.foreign)]
            return self._question()
        pattern = self.pick(self.grammar[refusal])
        if " " in pattern:
            text = self._with([pattern], last, q=self._question(), p=self._phrase(last))
            return text or self._declined(refusal)
        self.modified = self.random.randint(1, last)
        text, self.modified = self._question(), -1
        if _BEFORE not in text:
            return self._declined(refusal)
        return text.replace(_BEFORE, f"{self._with([pattern], last)} ", 1)

    def _roughen(self, text: str) -> str:
        """As people type: a small word may be missing, and the capital and the question mark come and go."""
        parts = text.replace(_BEFORE, "").replace(_AFTER, "").split()
        parts = [word for word in parts if word not in ("the", "a", "is", "that") or not self.chance(0.06)]
        parts = [self.pick(self.grammar["openings"]), *parts] if self.chance(0.03) else parts
        parts += [self.pick(self.grammar["closings"])] if self.chance(0.03) else []
        text = " ".join(parts) + self.pick(["", "", "?", "?", " ?", "."])
        return text[0].upper() + text[1:] if self.chance(0.5) else text

    def spell(self) -> Spelled:
        [refusal] = self.random.choices([*DECLINED, ""], [*DECLINED.values(), 1 - sum(DECLINED.values())])
        node, step = -1, signed.SELF
        if refusal:
            text = self._declined(refusal)
        elif self.chance(WITH_CONDITION):
            text, node, step = self._with_condition()
        else:
            text = self._question()
        if refusal and self.chance(0.1):
            # The linker may find nothing, and the reason should still be the right one.
            text = text.replace(_TOPIC, self.pick(self.maker.nouns))
        text, conditions = self._roughen(text), {}
        if node >= 0:
            name = self.maker.walker.node_label(node)[:60]
            conditions, text = {text.index(_CONDITION): step}, text.replace(_CONDITION, name)
        elif not refusal and self.chance(WITH_DECOY) and (decoys := list(re.finditer(r"[^\W\d_]{3,}", text))):
            # The linker may take a word of the wording for a name.
            conditions = {self.pick(decoys).start(): signed.SELF}
        if not self.needs_topic and self.chance(OTHER_TOPIC):
            self.nodes[0] = self.maker.start(self.random)[1]
        topic = (at, at + 1) if (at := text.find(_TOPIC)) >= 0 else None
        path = () if refusal else self.path
        return Spelled(text.replace(_TOPIC, "x"), topic, self.nodes[0], path, conditions, refusal)


def plain_questions(walker: Walker, random: Random, count: int, hops: int) -> list[str]:
    """Questions to show, with their topics' names. The last ones have more hops."""
    maker, questions = QuestionMaker(walker, hops, use_book=False), dict[str, None]()
    for _ in range(200):
        walk = _Question(maker, random)
        wanted = 1 + hops * len(questions) // count
        if len(questions) < count and len(walk.path) == wanted and signed.is_outgoing(walk.path[-1]):
            phrase = walker.node_label(walk.nodes[0])
            for (near, far), *_ in walk.ends:
                if far.nouns:
                    phrase = f"the {far.nouns[0]} of {phrase}"
                elif near.nouns:
                    phrase = f"anything whose {near.nouns[0]} is {phrase}"
                else:
                    first, *rest = min(near.verbs or far.verbs, key=lambda verb: not verb.startswith("be ")).split()
                    verb = " ".join(["is" if first == "be" else words.with_s(first), *rest])
                    phrase = f"the thing that {phrase} {verb}" if near.verbs else f"the thing that {verb} {phrase}"
            questions[f"What is {phrase}?"] = None
    return list(questions)
