"""A prompt lists ten words, and does not say which one is wanted.

Words rank by length, except that the three shortest rank alphabetically. The first is right.
"""

import collections
import itertools
import math
import random
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nltk.corpus import brown, wordnet

WORDS, SHORTEST = 10, 3
#: A word that the Brown corpus has less often is left out.
_FEWEST_USES = 5


class Entry(NamedTuple):
    """What the corpora say of a word."""

    uses: int
    genres: int
    synsets: int
    is_noun: bool

    def features(self) -> list[float]:
        return [*map(math.log1p, (self.uses, self.genres, self.synsets)), self.is_noun]


Lexicon = Mapping[str, Entry]


def read_lexicon() -> Lexicon:
    """The Brown corpus's lower-case words. A noun is one whose commonest tag there says so."""
    try:
        brown.ensure_loaded()
        wordnet.ensure_loaded()
    except LookupError as absent:
        raise SystemExit(f"the word study needs NLTK's corpora brown and wordnet{absent}") from None
    tags: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    genres = collections.defaultdict(set)
    for genre in brown.categories():
        for word, tag in brown.tagged_words(categories=genre):
            if word.isalpha() and word.islower():
                tags[word][tag] += 1
                genres[word].add(genre)
    return {
        word: Entry(
            uses=seen.total(),
            genres=len(genres[word]),
            synsets=len(wordnet.synsets(word)),
            is_noun=seen.most_common(1)[0][0].startswith("NN"),
        )
        for word, seen in sorted(tags.items())
        if seen.total() >= _FEWEST_USES
    }


def rewards(words: Sequence[str]) -> list[float]:
    """From 1 for the first rank to 0 for the last, in equal steps. That form is ours."""
    by_length = sorted(words, key=lambda word: (len(word), word))
    ranked = sorted(by_length[:SHORTEST]) + by_length[SHORTEST:]
    return [1 - ranked.index(word) / (len(words) - 1) for word in words]


def draw(lexicon: Lexicon, first_tokens: Mapping[str, int], count: int) -> list[list[str]]:
    """Words are as likely as in the corpus, and no two prompts have the same ones.

    A word's first token names it within its prompt.
    """
    dice, known = random.Random(0), list(lexicon)
    uses_so_far = list(itertools.accumulate(entry.uses for entry in lexicon.values()))
    prompts: dict[frozenset[str], list[str]] = {}
    while len(prompts) < count:
        words = dice.choices(known, cum_weights=uses_so_far, k=WORDS)
        if len({first_tokens[word] for word in words}) == WORDS:
            prompts[frozenset(words)] = words
    return list(prompts.values())


def text(words: Sequence[str]) -> str:
    return f"Words: {' '.join(words)}\nAnswer:"
