"""Decides which redirects are followed. The probe and load share this rule."""

from collections.abc import Mapping

import httpx

MAX_REDIRECTS = 3


def redirect_target(method: str, url: httpx.URL, status: int | None, headers: Mapping[str, str]) -> httpx.URL | None:
    """Returns where to repeat the request, or None if this response is final.

    A redirect to another origin is final, because the key would go with it. So is one that turns a POST into a GET.
    """
    keeps_method = status in (307, 308) or (method == "GET" and status in (301, 302, 303))
    if not keeps_method or "location" not in headers:
        return None
    try:
        target = url.join(headers["location"])
    except (httpx.InvalidURL, ValueError):
        return None
    return target if (target.scheme, target.netloc) == (url.scheme, url.netloc) else None
