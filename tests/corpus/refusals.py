"""The programs and pitfalls that both strict back ends refuse, and the reason that they give."""

REFUSALS = {
    "callee_without_source": "`<lambda>` has no source code",
    "global_rebound_between_calls": "changes an outside object, and also runs code that may read",
    "jitter_after_failed_cholesky": "cannot catch this LinAlgError",
}


def is_refused(name, backend):
    return name in REFUSALS and backend in ("numpy", "native")
