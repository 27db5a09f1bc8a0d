"""The intermediate representation: nodes, types, a printer and a verifier."""
