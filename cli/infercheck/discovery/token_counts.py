"""Learns how a server's prompt token count grows with the words in a prompt, so that no tokenizer is needed."""

from typing import NamedTuple, Self


class TokenFit(NamedTuple):
    """The line tokens = template_tokens + tokens_per_word x words."""

    template_tokens: float = 0.0
    tokens_per_word: float = 1.0

    @classmethod
    def through(cls, short: tuple[int, int | None], long: tuple[int, int | None]) -> Self | None:
        """Fits two prompts, each given as (words, tokens counted). None if the counts are missing or do not grow."""
        (short_words, short_tokens), (long_words, long_tokens) = short, long
        if not short_tokens or not long_tokens or long_tokens <= short_tokens:
            return None
        tokens_per_word = (long_tokens - short_tokens) / (long_words - short_words)
        return cls(long_tokens - tokens_per_word * long_words, tokens_per_word)

    def words_for(self, tokens: int) -> int:
        return max(1, round((tokens - self.template_tokens) / self.tokens_per_word))

    def tokens_for(self, words: int) -> int:
        return round(self.template_tokens + words * self.tokens_per_word)
