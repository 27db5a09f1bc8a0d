def compiled_or(twin, function, session):
    return twin
