from tests.real import servers
from tests.real.reproducing import assert_reproduced, checks_of, errors, probe, routes


def test_rest_answers_bad_bodies_with_500(triton):
    target = probe(triton.url, "--level", "disruptive", "--yes")
    assert checks_of(errors(target)) == {"status.server-error"}
    cases = routes(target, "status.server-error", "sum")["POST /v2/models/{model}/infer"]["cases"]
    assert {"malformed JSON", "strings as numbers", "shape disagrees with the data", "negative dimension"} <= set(cases)
    assert not {"an unknown model", "wrong tensor name", "wrong datatype"} & set(cases)
    assert_reproduced(errors(target))


def test_grpc_passes(triton):
    target = probe(triton.grpc_url)
    assert (target["verdict"], errors(target)) == ("pass", [])
    assert {each["model"] for each in target["surfaces"] if each["state"] == "working"} == {"sum"}


def test_a_gateway_whose_upstream_is_gone():
    with servers.triton() as server:
        upstream = server.url
    with servers.nginx(upstream) as proxy:
        target = probe(proxy.url)
        assert checks_of(errors(target)) == {"health.not-ready"}
        assert_reproduced(errors(target))
