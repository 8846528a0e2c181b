from infercheck.results.sentences import mid_sentence


def test_only_a_capital_that_opens_the_sentence_is_dropped():
    sentences = ["A call is lost", "The KV cache is full", "JSON mode is ignored", "8 requests run", ""]
    assert [mid_sentence(each) for each in sentences] == ["a call is lost", "the KV cache is full", *sentences[2:]]
