"""The expressions and simple statements that programs are made of, each under its feature.

A row is `features | shape | text`. In a shape, `p`, `q` and `r` stand for any size, `*` for any
shape, `+` for any but a scalar's, and nothing for a scalar's. The holes in the text are:

    {} {p q} {*}     a real expression of that shape     {~}       one that broadcasts to the row's
    {z *}            a complex expression                {mask *}  a boolean one
    {& p q}          an array in scope, or a view of it  {$ p}     a variable ({& z p}: complex)
    {# p}            a size, or for `*` the shape        {@ p}     an integer index into that size
    {idx p q}        q indices into p, with repeats      {c} {?}   a constant; a condition
    {A=...} {A}      a hole, and the same text again     {new p}   a fresh name for such an array

Every form is smooth almost everywhere and maps values of about 1 to values of about 1.
"""

from typing import NamedTuple


class Form(NamedTuple):
    features: frozenset[str]
    shape: str
    text: str


def _table(rows):
    cells = (row.split("|", 2) for row in rows.strip().splitlines())
    return [
        Form(frozenset(a.split()), b.strip(), c.strip().replace("; ", "\n")) for a, b, c in cells
    ]


REAL = _table("""
|*| {*} + {~}
|*| {~} - {*}
|*| {*} * {~}
|*| {~} * {*}
|*| {*} * {*} + {~}
|*| {c} * {*}
|*| -{*}
|*| {~} / (1.5 + {*} ** 2)
|*| {*} / (2 + np.cos({~}))
|*| np.sin({*})
|*| np.cos({*})
|*| np.tanh({*})
|*| np.exp(-{*} ** 2)
|*| np.log(1.2 + {*} ** 2)
|*| np.sqrt(0.5 + {*} ** 2)
|*| np.sin({*}) ** 3
|*| np.abs({*})
|*| np.maximum({*}, {~})
|*| np.minimum({~}, {*})
|+| np.where({mask *}, {~}, {*})
|+| {*}.copy()
|*| {*} if {?} else {*}
| | {& p}[{@ p}]
| | {& p q}[{@ p}, {@ q}]
| | {& p q}[{@ p}][{@ q}]
| | math.sin({})
| | math.exp(math.cos({}))
| | float({})
| | abs({})
| | max({}, {})
| | min({}, {c}, {})
| | min(0, {} + {c})
| | max(-1, min(2 * {} + {c}, 1))
| | {} if {?} else 1
| | ({?}) * {} + 1 / 2
|*| np.minimum(2 * {*} + {c}, 1)
|+| np.where({mask *}, {*}, 0)
| | np.sum({p}) / {# p}
| | {p q}.mean()
| | np.max({p})
| | {p} @ {p} / {# p}
| | {} * ({@ p} + 1) / {# p}
ufuncs |*| np.arctan({*})
ufuncs |*| np.arctan2({*}, 1.5 + np.sin({~}))
ufuncs |*| np.hypot({*}, 1.5 + np.sin({~}))
ufuncs |*| np.logaddexp({*}, {~})
ufuncs |*| np.log1p(np.square({*}))
ufuncs |*| np.expm1(np.sin({*}))
ufuncs |*| np.sinh(np.sin({*})) - np.cosh(np.cos({~}))
ufuncs |*| np.arcsin(0.8 * np.sin({*}))
ufuncs |*| np.tan(np.tanh({*}))
ufuncs |*| (1.5 + np.sin({*})) ** np.cos({~})
ufuncs |*| 2 ** np.sin({*})
ufuncs |*| (1.5 + np.sin({*})) ** -1.5
ufuncs |*| np.clip({*}, -0.41, 0.57)
ufuncs |*| np.sign({A=*} - 0.137) * {A}
ufuncs |*| ({*} + 0.0137) % 0.7
ufuncs |*| np.floor({*} + 0.137) * {~}
ufuncs |*| {*} * ({~} > 0.137)
ufuncs | | math.hypot({}, 1.0) - math.atan2({}, 2.0)
ufuncs | | math.log(2 + math.tanh({})) * math.sqrt(1 + {} ** 2)
arrays |p q| {p}[:, None] * {q}
arrays |p q| {p 1} + {1 q}
arrays |p q| np.outer({p}, {q})
arrays |p q| {q p}.T
arrays |p q| {q p}.reshape({# p}, {# q})
arrays |p q| {p r} @ {r q} / {# r}
arrays |p q| np.dot({r p}.T, {r q}) / {# r}
arrays |p q| np.einsum("ik,jk->ij", {p r}, {q r}) / {# r}
arrays |p q| {A=p q} - {A}.mean(axis=0, keepdims=True)
arrays |p q| np.cumsum({p q}, axis=1) / {# q}
arrays |p q| np.vstack([{q}, {p-1 q}])
arrays |p q| np.concatenate([{p q-1}, {p 1}], axis=-1)
arrays |p q| np.tile({q}, ({# p}, 1))
arrays |p q| np.broadcast_to({q}, ({# p}, {# q})) * {c}
arrays |p q| np.roll({p q}, 1, axis=0)
arrays |p q| np.triu({p q})
arrays |p q| np.mean({p 2 q}, axis=1)
arrays |p q| np.sum({2 p r} @ {r q}, axis=0) / {# r}
arrays |p p| np.diag({p})
arrays |2 q| np.stack([{q}, {q}])
arrays |p 2| np.stack([{p}, {p}], axis=1)
arrays |2 2| np.array([[{}, {c}], [{}, {}]])
arrays |p q r| {p q}[..., None] * {q r}
arrays |p q r| np.transpose({q r p}, (2, 0, 1))
arrays |p 1| {p q}.sum(axis=1, keepdims=True) / {# q}
arrays |p| {p q} @ {q} / {# q}
arrays |p| {q} @ {q p} / {# q}
arrays |p| np.sum({q p}, axis=0) / {# q}
arrays |p| {p q}.max(axis=1)
arrays |p| np.min({q p}, axis=-2)
arrays |p| np.mean({2 p q}, axis=(0, 2))
arrays |p| np.prod(np.cos({p q}), axis=1)
arrays |p| np.cumsum({p}) / {# p}
arrays |p| np.cumprod(np.cos({p}))
arrays |p| np.concatenate([{1}, {p-1}])
arrays |p| np.append({p-1}, {})
arrays |p| np.pad({p-1}, (1, 0))
arrays |p| np.diff({p+1})
arrays |p| np.roll({p}, {@ p})
arrays |p| np.flip({p})
arrays |p| np.sort({p})
arrays |p| np.diag({p p}) + {~}
arrays |p| np.convolve({p+1}, {2}, "valid")
arrays |p| np.linspace({}, {}, {# p})
arrays |p| np.full({# p}, {})
arrays |2| np.array([{}, {}])
arrays |3| np.array([{}, {c}, {}])
arrays |3| np.cross({3}, {3})
arrays | | np.var({p})
arrays | | np.trace({p p}) / {# p}
arrays | | np.linalg.norm({p}) / {# p}
arrays | | {p q}.ravel()[{@ p}]
arrays | | np.log(np.sum(np.exp(np.sin({p q}))))
linalg |p| np.linalg.solve(np.sin({p p}) + ({# p} + 1) * np.eye({# p}), {p})
linalg |p q| np.linalg.solve(np.sin({p p}) + ({# p} + 1) * np.eye({# p}), {p q})
linalg |p p| np.linalg.inv(np.sin({p p}) + ({# p} + 1) * np.eye({# p}))
linalg |p p| np.linalg.cholesky(np.sin({p p}) / ({# p} + 1) + np.eye({# p}))
linalg |p| np.linalg.eigvalsh(np.sin({p p}) / {# p} + np.diag(3.0 * np.arange({# p}))) / {# p}
linalg | | np.linalg.det(np.sin({p p}) / {# p} + np.eye({# p}))
linalg | | np.linalg.slogdet(np.sin({p p}) / ({# p} + 1) + np.eye({# p}))[1]
fancy |p| {q}[{idx q p}]
fancy |p| np.take({q}, {idx q p})
fancy |p| {q r}[{idx q p}, {idx r p}]
fancy |p q| {r q}[{idx r p}]
fancy |p q| {p r}[:, {idx r q}]
fancy |p q| {r r}[{idx r p}[:, None], {idx r q}]
fancy |p| np.bincount({idx p q}, weights={q}, minlength={# p}) * 0.5
fancy |3| {p}[[0, -1, 0]]
fancy | | np.sum({p}[{mask p}]) / {# p}
fancy | | {A=& p}[np.argmax({A})]
containers | | sum(np.sin(e) * {} for e in {& p}) / {# p}
containers | | sum([e * h for e, h in zip({& p}, {& p})]) / {# p}
containers |p| np.array([np.sin(e) * {$} for e in {& p}])
closures |*| (lambda e, h={c}: np.sin(e) * h + {~})({*})
dtypes |+| {*}.astype(np.float32)
dtypes |*| np.float32({c}) * {*}
dtypes |p| {p} * np.arange({# p}) / {# p}
dtypes |p| {p} * np.arange({# p}, dtype=np.int8) / {# p}
dtypes |+| (3 * np.sin({*}) + 0.137).astype(int) * {~} / 2
dtypes | | int(3 * np.sin({}) + 0.137) * {} / 2
bools | | (({?}) + ({?})) * {} / 2
bools | | (np.bool_({?}) + ({?})) * {}
bools |+| (({mask *}) + ({mask *})) * {~}
bools |+| (({mask *}) * ~({mask *})) * {~} + {*}
bools |+| (({mask *}) ^ ({mask *})) - {*}
bools |p| np.cumsum({mask p}) * {~} / {# p}
bools |p| np.sum({mask p q}, axis=1, dtype=bool) * {~}
bools |p| (({mask p q}) @ ({mask q})) * {~}
bools | | sum(e > {c} for e in {& p}) * {} / {# p}
repeats |p q| {r}[(np.arange({# p})[:, None] + np.arange({# q})) % {# r}]
repeats |p 2| {p+1}[np.arange({# p})[:, None] + np.arange(2)]
repeats |2| np.sum({p+1}[np.arange({# p})[:, None] + np.arange(2)], axis=0) / {# p}
repeats |p| {p}[np.arange({# p}) // 2]
scalars | | np.float64({})
scalars | | {& p}[{@ p}].item()
scalars | | np.float64({c}) if {?} else float({})
scalars | | np.int64({@ p}) * float({}) / {# p}
scalars | | (np.uint8(200) + np.uint8({# p} % 9 * 10)) * {} / 200
scalars | | np.int16({@ p}) // 2 * {} / {# p}
scalars | | 2.0 ** -({@ p} % 3) * {}
scalars | | (float({}) + 0.0137) % 0.7 - (np.float64({}) + 0.0137) // 2
scalars | | max(float({}), np.float64({c}))
scalars | | round(3 * float({}) + 0.137) * {} / 3
scalars |+| float({}) * {*} + np.float64({})
complex |*| np.real({z *})
complex |*| {z *}.imag * {c}
complex |*| np.abs({z *} + 0.3j)
complex |*| np.angle(3 + np.tanh({z *} / 4))
discards |+| np.where({A=*} > 0.137, np.sqrt({A}), {~})
discards |+| np.where({A=*} < 0.137, {~}, np.log({A}) * {~})
discards |+| np.where({A=mask *}, {*} / {A}, {~})
discards |*| 1 / (np.exp(2000 * np.sign({A=*} + 0.137) + {A}) + 1)
discards | | np.array([{}, np.log(-1 - {} ** 2)])[0]
discards |*| np.minimum({*}, np.exp(800 + {~} ** 2))
""")

COMPLEX = _table("""
|*| {*} + 1j * {~}
|*| np.exp(1j * {*})
|*| {z *} * {z *}
|*| {z *} * (0.3 - 0.6j) + {~}
|*| np.conj({z *})
|*| {z *} / (2 + 1j * {~})
|*| {z *} ** 2
| | {z p}[{@ p}]
| | np.vdot({z p}, {z p}) / {# p}
|p| {z p q} @ {z q} / {# q}
|p| np.fft.fft({z p}) / {# p}
""")

CONDITIONS = _table("""
| | {} > {c}
| | {} < {c}
| | {$} > {c}
| | {& p}[{@ p}] < {c}
| | {} >= {} + 0.0137
| | -0.537 < {} <= 0.437
| | {@ p} % 2 == 0
| | {@ p} > 1
| | {?} and {?}
| | {?} or not {?}
| | np.any({p} > 0.737)
""")

STATEMENTS = _table("""
|*| {new *} = {*}
|*| {new *} = {*}
|*| {$ *} = {*}
|*| {A=$ *} = np.sin({A} * {~} + {~})
| | {new} = {}
| | {$} = {}
| | {$} += {}
| | {$} -= {c} * {}
| | {$} *= np.cos({})
| | {$}, {$} = {}, {}
| | {new}, {new} = {2}
writes |+| {new *} = np.zeros({# *})
writes |+| {new *} = np.ones({# *})
writes |+| {new *} = np.zeros_like({& *})
writes | | {& p}[{@ p}] = {}
writes | | {& p}[{@ p}] = {}
writes | | {& p}[{@ p}] += {}
writes | | {& p}[{@ p}] *= np.cos({})
writes | | {& p}[{@ p}] = {c}
writes | | {A=$ p}[{@ p}] = np.sin({A}[{@ p}] * {} + {A}[{@ p}])
writes | | {& p q}[{@ p}, {@ q}] = {}
writes | | {& p q}[{@ p}][{@ q}] -= {}
writes | | {A=& p}[{I=@ p}], {A}[{J=@ p}] = {A}[{J}], {A}[{I}]
writes |+| {& *}[...] = {~}
writes |+| {& *}[:] = {*}
writes |+| {& *} += {~}
writes |+| {& *} -= {c} * {*}
writes |+| {& *} *= np.cos({~})
writes |+| {& *} /= 1.5 + np.sin({~})
writes |+| {& *}.fill({})
writes |+| np.multiply({*}, {~}, out={& *})
writes |+| np.sin({A=& *}, out={A})
writes |+| np.copyto({& *}, {~})
aliases |+| {new *} = {$ *}
aliases |+| {new *} = {& *}
aliases |+| {new *} = {& *}
aliases |+| {$ *} = {& *}
aliases |+| {new *} = {& *} if {?} else {& *}
aliases |+| {A=$ *}, {B=$ *} = {B}, {A}
aliases |+| {new *} = np.asarray({& *})
aliases | | {new q p} = {& p q}.reshape({# q}, {# p})
aliases | | {new p} = {& p q}.ravel()[:{# p}]
aliases | | {new p} = np.ascontiguousarray({& p})
aliases writes |+| {& *}[:] = {& *}
aliases writes |+| {& *} += {& *}
aliases writes |+| {A=& *} *= {A}
aliases writes | | {A=& p}[1:] += {A}[:-1]
aliases writes | | {A=& p}[:-1] = {A}[1:] * {}
aliases writes | | {A=& p}[1:] = {A}[:-1]
aliases writes | | {A=& p}[::-1] *= {A}
aliases writes | | {A=& p p} -= {c} * {A}.T
aliases writes | | {A=& p q} *= {A}[{@ p}]
aliases writes | | {A=& p}[:{I=@ p}] += {A}[{I}]
writes | | {A=new p} = np.linspace(0.2, 1, {# p}); {$} += np.sum({A} * {p}); {A} *= {c}
idioms | | {A=new} = 0; for e in {& p}: {A} += e * {c}
idioms | | {A=new q} = 0; for e in {& p q}: {A} += e / {# p}; {A} = {A} + np.zeros({# q})
idioms |*| {A=new *} = None; if {?}: {A} = {*}; if {A} is None: {A} = {*}
idioms | | {A=new} = -np.inf; for e in {p}: {A} = max({A}, e)
idioms | | for last in {p}: pass; {$} += last
idioms |*| for turn in range({# p} + 1):;  if turn == 0 or {?}: {A=new *} = {*}
idioms |*| for turn in range(3):;  if turn and {?}: break;  {A=new *} = {*} * (1 + turn / 4)
idioms |*| for turn in range(3):;  if turn and {?}: continue;  {A=new *} = {*} * (1 + turn / 4)
idioms | | {new} = np.where({?}, {}, {})
idioms | | {new} = np.array({})
idioms | | {new} = {& p}[{@ p}, ...]
idioms | | {new}, *rest = {3}; {$} -= rest[-1]
idioms |*| {new *} = {$ *} = {*}
idioms |*| {new *} = (held := {*}) * np.sin(held)
idioms | | place = int(3 * np.sin({}) + 0.137) % {# p}; {& p}[place] *= {}
idioms | | {A=new p} = np.empty({# p}); {A}[0] = {}; {A}[1:] = {p-1}
idioms | | {& p}[:] = {1 p}
idioms | | {& 3}[:] = [{}, {c}, {}]
idioms | | {& p}[:2] = {}, {}
idioms | | {A=& p}[{I=@ p}] = {A}[{I}] + {}
idioms | | {A=& p q}[[0, 1]] = {A}[[1, 0]]
idioms | | {A=& p q}[0], {A}[1] = {A}[1], {A}[0]
idioms | | {& p}[{@ p}] = {$} = {}
idioms | | {new 1}, {new p} = np.split({p+1}, [1])
idioms | | seen = np.broadcast_to({A=& p}, (2, {# p})); {A}[0] = {}; {$} += np.sum(np.sin(seen))
idioms | | seen = np.diagonal({A=& p p}); {A}[0] *= {}; {$} += np.sum(np.sin(seen))
idioms | | seen = np.flip({A=& p}); {A}[0] = {}; seen[0] *= {}; {$} += seen[-1]
idioms | | {new 1 p} = np.atleast_2d({& p})
idioms | | {new p 1} = {& p}[:, None]
idioms | | for e, h in zip({& p q}, {& p}): e *= np.cos(h)
idioms | | for e in ({& p}, {& p}): e -= {c} * {p}
idioms |+| with np.errstate(all="ignore"): {& *} += {~}
idioms |+| {A=& *}[...] = np.sin({A}); {A} **= 2
idioms |+| np.add({*}, {~}, out={& *}, where={mask *})
arrays writes | | np.fill_diagonal({& p p}, {})
arrays writes | | np.cumsum(({p} - {A=& p}) / {# p}, out={A})
arrays writes | | np.matmul({p q} / {# q}, {q}, out={& p})
arrays writes | | {& p}.sort()
fancy | | {new index p q} = {idx p q}.copy()
fancy |+| {new mask *} = {mask *}
fancy writes | | {& p}[{idx p q}] = {q}
fancy writes | | {& p}[{idx p q}] += {q}
fancy writes | | {& p}[{idx p q}] *= np.cos({})
fancy writes | | {& p q}[{idx p r}] = {q}
fancy writes | | {& p q}[:, {idx q r}] -= {p r}
fancy writes | | {& p q}[{idx p r}, {idx q r}] = {r}
fancy writes | | np.add.at({& p}, {idx p q}, {q} / 2)
fancy writes |+| {& *}[{mask *}] = {}
fancy writes |+| {& *}[{mask *}] *= {c}
fancy writes |+| {A=new mask *} = {mask *}; {& *}[{A}] = {*}[{A}]
fancy writes | | {A=$ index p}[0] = {A}[-1]
fancy writes | | {A=$ index p}[:] = {A}[::-1]
fancy writes | | {A=$ mask p}[{I=@ p}] = not {A}[{I}]
bools |+| {new mask *} = {mask *}
bools writes |+| {A=new mask *} = {mask *}; {A} += {mask *}
bools writes |+| {& mask *} *= {mask *}
bools writes | | {A=new mask p} = {mask p}; {A}[1:] += {A}[:-1]
bools writes | | {A=new mask p} = {mask p}; {A}[{@ p}] += {?}
bools writes | | {& mask p}[{@ p}] += {?}
bools writes | | {& mask p}[{@ p}] ^= {?}
bools writes | | {A=new mask p} = {mask p}; for e in {& q}: {A}[{@ p}] += e > {c}
bools writes | | {A=new mask p} = {mask p}; np.add.at({A}, {idx p q}, {mask q})
repeats writes | | {& p}[np.arange({# p} - 1)[:, None] + np.arange(2)] = {p-1 2}
repeats writes | | {& p}[1 + np.arange({# p} - 1) - np.arange(2)[:, None]] += {2 p-1}
repeats writes | | {A=new p+2} = np.zeros({# p+2}); {A}[np.indices(({# p}, 3)).sum(0)] = {p 3}
repeats writes | | {& p}[np.arange({# p}) // 2] = {p}
repeats writes | | {& p q}[np.arange({# p}) // 2, :] *= np.cos({p q})
repeats writes | | np.add.at({& p}, np.arange({# p} - 1)[:, None] + np.arange(2), {p-1 2} / 2)
repeats writes | | np.add.at({& p q}, {idx p r}, {r q} / 2)
scalars | | clock = 0.0; for turn in range(10): clock += 0.1; {$} *= {c} if clock >= 1 else {c}
scalars | | clock = np.zeros(9); for turn in range(10): clock[1] += 0.1; {$} -= int(clock[1])
scalars | | {A=new} = np.float64(0); for e in {& p}: {A} += float(e) * {c}
scalars writes | | for turn in range({# p} - 1): {A=& p}[turn + 1] += {A}[turn] / 2; {A}[0] = {}
complex |*| {new z *} = {z *}
complex writes | | {& z p}[{@ p}] = {z}
complex writes |+| {& z *} *= np.exp(1j * {~})
complex writes |+| {& z *}[:] = {~}
complex writes |+| {& z *}.real += {~}
complex writes |+| {& z *}.imag = {~}
dtypes |+| {new *} = np.zeros({# *}, dtype=np.float32)
discards writes |+| {A=new *} = np.log({*}); {A}[~({A} > -1.37)] = {}
discards writes | | {A=& p}[{I=@ p}] = np.sqrt(-1 - {} ** 2); {A}[{I}] = {c}
discards | | {A=new} = np.log({}); {A} = {A} if {A} > -1.37 else {c}
effects | | log.append({@ p})
effects | | {$} *= noise.uniform(0.5, 1.0)
effects | | {new p} = {p} * noise.uniform(0.5, 1.0, {# p})
faults | | if {?} and {?}: raise ValueError("out of bounds")
faults | | assert {?} or {?}
faults | | {$} += {& p}[{@ p} + 2]
faults writes | | {& p}[{@ p} - 3] = {}
faults | | {$} += math.sqrt({} + 0.537)
faults | | {$} += 1 / ({@ p} % 3)
faults | | {new} = np.sum({p} * {q})
""")
