from tapec.frontend import tracing


def jvp(request, has_aux, several):
    tracing.trace(request, lambda t, result: t.refuse("This transform is not compiled yet."))


hvp = jacobian = hessian = jvp
