"""What makes a function another one, what does not, and where its credentials may not go."""

import os
import shutil
import subprocess
import sys
import traceback
from pathlib import Path

import pytest

import batchrunner
from batchrunner import InputError
from batchrunner.macros.function.loading import load_function
from tests.support import write_keys


@pytest.fixture(autouse=True)
def own_modules(folder, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    forget_modules()


def forget_modules():
    for name in [name for name in sys.modules if name.partition(".")[0] in ("lib", "calc")]:
        del sys.modules[name]


def run(macro="m.py:f", keys=("A",), **settings):
    return batchrunner.run(keys=keys, macro=macro, output="out.csv", quiet=True, **settings)


def write(source, **others):
    """m.py, and other modules: `lib_calc` is lib/calc.py."""
    forget_modules()
    for name, text in {"m": source, **others}.items():
        path = Path(f"{name.replace('_', '/')}.py")
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)


def cell(source, names=None):
    """As in a notebook, or with `python -c`: there is no file."""
    exec(source, names := {} if names is None else names)
    return names["f"]


def python(*arguments, cwd=".", **variables):
    command = [sys.executable, "-B", *arguments]
    root = str(Path(batchrunner.__file__).parent.parent)
    environment = os.environ | {"PYTHONPATH": root} | variables
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=120)


def on_disk():
    return "".join(path.read_text("latin-1") for path in Path().glob("out*"))


YEARS = [
    (
        "import threading\nclass S(threading.local):\n    def y(self): return 2025\n"
        "s = S()\ndef f(id): return s.y()",
        r"definition S\.y",
    ),
    (
        "import batchrunner, asyncio\ndef g(): return [2025] or asyncio.run(batchrunner.Retry)\n"
        "def f(id): return g()",
        "definition g",
    ),
    ("def f(id): return {'v': 2025}", "definition f"),
    ("C = {'a': {'year': 2025}}\nf = lambda id: {'v': C['a']['year']}", "definition C"),
    ("C = {}\nC.update(year=2025)\nf = lambda id: dict(C)", "definition C"),
    ("C = {'year': 2025}\ndef f(id):\n C['id'] = id\n return C", "definition C"),
    ("C = [*range(5000), 2025]\nf = lambda id: {'v': C[len(C) - 1]}", "definition C"),
    ("from decimal import *\nC = [Decimal(n) for n in range(2025)]\nf = lambda id: max(C)", "definition C"),
    ("PRODUCT_KEY = '2025'\nf = lambda id: {'v': PRODUCT_KEY}", "definition PRODUCT_KEY"),
    ("TOKEN = 'a2025'\nf = lambda id: {'v': len(TOKEN)}", "definition TOKEN"),
    ("def f(id): return dict(key='2025')", "definition f"),
    ("Y = 2025\nclass A:\n def y(self): return Y\nf = lambda id: {'v': A().y()}", "definition Y"),
    ("class A:\n Y = 2025\nclass B(A): pass\nf = lambda id: {'v': B().Y}", "definition A"),
    ("class A:\n @property\n def y(self): return 2025\na = A()\nf = lambda id: {'v': a.y}", "definition A.y"),
    ("class A:\n def __call__(self, id): return {'v': self.y}\nf = A()\nf.y = 2025", "macro"),
    (
        "class A:\n __slots__ = 'y'\n def g(self, id): return self.y\na = A()\na.y = 2025\nf = a.g",
        "macro",
    ),
    ("import enum\nclass A(enum.Enum):\n Y = 2025\nf = lambda id: {'v': A.Y.value}", "changed"),
    ("from dataclasses import *\n@dataclass\nclass A:\n y: int = 2025\nf = lambda id: A()", "definition A"),
    ("from collections import *\nA = namedtuple('A', 'y')(2025)\nf = lambda id: A", "definition A"),
    ("def make(y): return lambda id: {'v': y}\nf = make(2025)", "definition y"),
    ("Y = 2025\ndef f(id, y=[Y]): return {'v': y}", "definition f"),
    ("from functools import *\nf = partial(lambda id, c: c, c={'y': 2025})", "macro"),
    ("from functools import *\n@cache\ndef g(): return 2025\nf = lambda id: {'v': g()}", "definition g"),
    ("import tenacity\n@tenacity.retry\ndef f(id): return {'v': 2025}", "definition f"),
    ("def d(g): return lambda id: {'v': g(id) + 2025}\n@d\ndef f(id): return 1", "<lambda>"),
    ("def get_password(): return 2025\nf = lambda id: {'v': get_password()}", "definition get_password"),
    ("T = {'A': lambda: 2025, 'B': lambda: 1}\nf = lambda id: {'v': T[id]()}", "<lambda>"),
    ("def g_A(): return 2025\nf = lambda id: {'v': globals()['g_' + id]()}", "definition g_A"),
    ("def f(id):\n 'In 2025'\n return {'v': f.__doc__}", "definition f"),
    ("get = {'A': 2025}.get\nf = lambda id: {'v': get(id)}", "definition get"),
    (
        "import operator\nG = operator.methodcaller('zfill', 2025)\nf = lambda id: {'v': G(id)}",
        "definition G",
    ),
    (
        "from functools import *\n@singledispatch\ndef g(x): ...\n"
        "@g.register(str)\ndef _(x): return 2025\nf = lambda id: {'v': g(id)}",
        "definition _",
    ),
    ("__year__ = 2025\nf = lambda id: {'v': __year__}", "definition __year__"),
    ("COOKIE = 'no 2025'\nf = lambda id: {'v': len(COOKIE)}", "COOKIE"),
    ("S = {str(n) for n in range(2025)}\nf = lambda id: {'v': len(S)}", "definition S"),
    ("import numpy\nA = numpy.random.default_rng(2025)\nf = lambda id: A.random()", "definition A"),
    (
        "import sqlalchemy.orm as o, sqlalchemy as s\nS = o.sessionmaker(s.create_engine('sqlite:///2025'))\n"
        "f = lambda id: bool(S)",
        "definition S",
    ),
    ("import re\nP = re.compile('2025')\nf = lambda id: {'v': P.sub('', id)}", "definition P"),
    ("import numpy\nA = numpy.array([2025])\nf = lambda id: {'v': A}", "definition A"),
    ("import pandas\nT = pandas.DataFrame({'y': ['2025']})\nf = lambda id: T", "definition T"),
    ("import polars\nT = polars.DataFrame({'y': [2025]})\nf = lambda id: T", "definition T"),
    ("import datetime\nD = datetime.datetime(2025, 1, 1)\nf = lambda id: {'v': D}", "definition D"),
    ("import httpx\nC = httpx.Client(params={'y': 2025})\nf = lambda id: dict(C.params)", "definition C"),
]


@pytest.mark.parametrize("has_file", [True, False])
@pytest.mark.parametrize(("source", "label"), YEARS)
def test_a_constant_counts_by_whatever_path_it_is_reached(source, label, has_file):
    def macro(text):
        write(text)
        return "m.py:f" if has_file else cell(text)

    assert run(macro(source)).done == 1
    assert run(macro(f"# Why.\n\n{source}  # and how")).calls == 0
    with pytest.raises(InputError, match=label) as stop:
        run(macro(source.replace("2025", "2026")))
    assert "2026" not in str(stop.value)


@pytest.mark.parametrize(
    "source",
    [
        "import lib.calc\nf = lambda id: lib.calc.year()",
        "from lib.calc import year\nf = lambda id: year()",
        "from lib import calc\nf = lambda id: getattr(calc, 'year')()",
        "def f(id):\n from lib.calc import year\n return year()",
        "def f(id):\n import lib.calc\n return lib.calc.year()",
        "def f(id):\n from lib import other\n return other.year()",
        "from lib.other import year\nf = lambda id: year()",
        "import importlib\nf = lambda id: importlib.import_module('lib.' + 'calc').year()",
        "import sys\ndef f(id):\n sys.path.append('lib')\n import calc\n sys.path.pop()\n return calc.year()",
    ],
)
def test_the_users_other_modules_count(source):
    calc = "Y = 2025\ndef year(): return {'v': Y}"
    write(source, lib_calc=calc, lib_other="def year():\n from .calc import Y\n return Y")
    assert run().done == 1
    write(source, lib_calc=f"'What it is.'\n{calc}  # why")
    assert run().calls == 0
    write(source, lib_calc=calc.replace("2025", "2026"))
    with pytest.raises(InputError, match="calc"):
        run()


def test_what_a_package_sets_up_counts():
    def edit(year):
        write("", lib_calc="import random\nf = lambda id: random.random()")
        Path("lib/__init__.py").write_text(f"import random\nrandom.seed({year})")

    edit(2025)
    assert run("lib.calc:f").done == 1
    edit(2026)
    with pytest.raises(InputError, match="the code that sets random up has changed"):
        run("lib.calc:f")


def test_a_file_that_was_edited_but_not_loaded_again_is_not_taken_for_the_code_that_ran():
    write("from calc import g\nf = lambda id: g()", calc="def g(): return 1 + len('a')")
    run()
    Path("calc.py").write_text("def g(): return 1 - len('a')")
    run(fresh=True)
    forget_modules()
    with pytest.raises(InputError, match=r"definition calc\.g"):
        run()


@pytest.mark.parametrize(
    "source",
    [
        "import sqlite3\ndb = sqlite3.connect('2025.db')\ndb.close()\nf = lambda id: bool(db)",
        "import duckdb\nduckdb.connect().execute('select 2025')\nf = lambda id: 1",
        "import json\njson.year = 2025\ndel json.year\nf = lambda id: 1",
        "class B: ...\nclass A(B): y = 2025\nf = lambda id: B.__subclasses__()[0].y",
        "import pydantic\nclass A(pydantic.BaseModel): 'In 2025'\nf = lambda id: 1",
        "def run(**given): ...\nrun(year=2025, note='macro=')\nf = lambda id: 1",
        "import batchrunner\nY = 2025\nabs(Y)\nf = lambda id: 1\nif not f: batchrunner.run(limit=Y)",
    ],
)
@pytest.mark.parametrize("is_imported", [False, True])
def test_the_whole_of_a_file_counts(source, is_imported):
    def edit(text):
        write("import lib.calc as _\nf = lambda id: 1", lib_calc=text) if is_imported else write(text)

    edit(source)
    assert run().done == 1
    edit(f"'What it is.'\n\n{source}  # why")
    assert run().calls == 0
    edit(source.replace("2025", "2026"))
    with pytest.raises(InputError, match=r"file calc\.py has" if is_imported else "the macro's file has"):
        run()


def test_docstrings_and_what_only_starts_the_run_are_no_part_of_a_file():
    source = (
        "import batchrunner as br\nIDS = [1]\nclass A:\n 'One.'\n def y(self):\n  'One.'\n"
        "def f(id):\n 'One.'\n return A().y()\nif __name__ == '__main__': br.run(keys=IDS, macro=f, limit=1)"
    )
    write(source)
    run()
    write(source.replace("One", "Two").replace("[1]", "[1, 2]").replace("limit=1", "keep=True"))
    assert run().calls == 0


def test_a_models_docstring_counts_in_a_notebook():
    source = (
        "import pydantic\nclass A(pydantic.BaseModel): 'In 2025'\nf = lambda id: str(A.model_json_schema())"
    )
    run(cell(source))
    with pytest.raises(InputError, match="definition A has"):
        run(cell(source.replace("2025", "2026")))


def test_a_file_that_is_edited_during_a_run_has_changed():
    write("import pathlib\nabs(2000 + 25)\ndef f(id):\n pathlib.Path('next').replace('m.py')")
    Path("next").write_text(Path("m.py").read_text().replace("25", "26"))
    macro = load_function("m.py:f")
    run(macro)
    with pytest.raises(InputError, match="the macro's file"):
        run(macro)


@pytest.mark.parametrize(
    "source",
    [
        "import pandas\nD = pandas.DataFrame({'y': [2025]})\nf = lambda id: D.query('y == @Y')",
        "import duckdb, polars\nT = polars.DataFrame({'y': [Y]})\n"
        "f = lambda id: duckdb.connect().sql('select y from T').fetchall()[0][0]",
        "import duckdb\ndb = duckdb.connect()\ndb.execute(f'create view v as select {Y}')\n"
        "f = lambda id: bool(db)",
        "import json\njson.year = Y\ndel json.year\nf = lambda id: 1",
        "import random\nR = random.Random(Y)\nf = lambda id: R.random()",
        "import random\nR = random.Random()\nif Y: R = random.Random(Y)\nf = lambda id: R.random()",
        "import time\nt = float(Y)\ndef wait():\n t = time.monotonic()\nf = lambda id: t",
        "import time\nclass A:\n def __init__(s): s.t = time.monotonic()\n"
        "class B:\n def __init__(s): s.t = float(Y)\na, b = A(), B()\nf = lambda id: len([a, b])",
        "C = {'year': Y}\ndef f(id):\n C[id] = 1",
        "import random\nrandom.seed(Y)\nf = lambda id: random.random()",
        "import random\nR = random.Random()\nR.seed(Y)\nf = lambda id: R.random()",
        "import sqlite3\nR = [[Y]]\ndb = sqlite3.connect('')\ndb.execute('create table t (y)')\n"
        "db.executemany('insert into t values (?)', R)\nf = lambda id: bool(db)",
    ],
)
def test_what_is_read_as_the_file_loads_counts(source):
    write(f"import pathlib\nY = int(pathlib.Path('year').read_text())\n{source}")
    Path("year").write_text("2025")
    assert run().done == 1
    assert run().calls == 0
    Path("year").write_text("2026")
    with pytest.raises(InputError, match=r"definition \w has changed"):
        run()


@pytest.mark.parametrize(
    "source",
    [
        "S = time.monotonic()",
        "S = time.time()\ndef wait():\n global S\n S = time.time()",
        "class A:\n def __init__(s): s.last = time.monotonic()\n def wait(s): s.last += 1\nS = A()",
        "class A:\n def __init__(s): s.jitter = random.Random()\nclass B(A): ...\nS = B()",
        "S = random.Random()",
        "S = pathlib.Path(tempfile.mkdtemp(dir='.'))",
        "S, START = 1, time.time()\nprint('Reading from START')",
    ],
)
def test_a_throttle_jitter_or_a_temporary_folder_is_no_change(source):
    write(f"import pathlib, random, tempfile, time\n{source}\nf = lambda id: bool(S)")
    assert run().done == 1
    assert run().calls == 0


@pytest.mark.parametrize(
    "source",
    [
        "import io\nS = io.StringIO(open('year').read())",
        "import numpy\nNAME = 'year'\nS = numpy.poly1d(numpy.loadtxt(NAME, ndmin=1))",
        "import pandas, sqlite3\nS = sqlite3.connect('')\npandas.read_csv('year').to_sql('t', S)",
    ],
)
def test_a_file_that_is_loaded_into_a_librarys_object_counts(source):
    write(f"{source}\nf = lambda id: S is None")
    Path("year").write_text("2025")
    assert run().done == 1
    assert run().calls == 0
    Path("year").write_text("2026")
    with pytest.raises(InputError, match="file year has changed"):
        run()


@pytest.mark.parametrize(
    "source",
    [
        "S = open('grows', 'a')",
        "import logging\nS = logging.FileHandler('grows')",
        "import httpx\nS = httpx.Client(headers={'X-Api-Key': open('key.txt').read()})",
        "import rich.progress\nIDS = [*open('grows')]\nS = rich.progress.Progress()\n"
        "S.add_task('', total=len(IDS))",
    ],
)
def test_a_log_a_credentials_file_or_a_number_of_keys_is_no_change(source):
    write(f"{source}\nf = lambda id: bool(S)")
    for calls, text in (1, "swordfish"), (0, "marmalade"):
        Path("key.txt").write_text(text)
        Path("grows").write_text("\n".join(text[calls:]))
        assert run().calls == calls


def test_the_time_of_day_is_a_change():
    write("import time\nNOW = time.time_ns()\nf = lambda id: NOW")
    run()
    with pytest.raises(InputError, match="definition NOW"):
        run()


def test_a_param_that_is_a_lambda_does_not_hide_the_macro():
    source = "f = lambda id, g: g() + 2025"
    run(cell(source), params={"g": cell("f = lambda: 1")})
    with pytest.raises(InputError, match="lambda"):
        run(cell(source.replace("2025", "2026")), params={"g": cell("f = lambda: 1")})


@pytest.mark.parametrize(
    "source",
    [
        "f = lambda id: os.environ['SALES_YEAR']",
        "from os import getenv as get\nf = lambda id: get('SALES_YEAR')",
        "Y = os.getenv('SALES_YEAR')\nf = lambda id: Y",
        "P = 'SALES'\nf = lambda id: os.environ[f'{P}_YE{id}R']",
        "def get(name): return os.environ[name.upper()]\nf = lambda id: get('sales_year')",
        "f = lambda id: os.path.expandvars('in ${SALES_YEAR}')",
    ],
)
def test_the_variables_that_it_reads_count_and_no_others(source, monkeypatch):
    write(f"import os\n{source}")
    monkeypatch.setenv("SALES_YEAR", "2025")
    assert run().done == 1
    monkeypatch.setenv("OTHER_THING", "1")
    assert run().calls == 0
    monkeypatch.setenv("SALES_YEAR", "2026")
    with pytest.raises(InputError, match=r"variable SALES_YEAR|definition Y"):
        run()


SCRIPT = """
import argparse, collections, logging, pathlib, random, threading, batchrunner, pandas, polars
from random import uniform
from numpy.random import rand

parser = argparse.ArgumentParser()
parser.add_argument("--year"), parser.add_argument("--limit", type=int)
args = parser.parse_args()
HERE, LOCK, LOG = pathlib.Path(__file__).parent, threading.Lock(), logging.getLogger(__name__)
FEW, MANY, TALLY = {"a", "b", "c"}, {str(n) for n in range(999)}, collections.Counter()
FRAMES = pandas.DataFrame({"a": ["x", None]}), polars.DataFrame({"a": ["x", None]})

class Job:
    def look_up(self, id):
        with LOCK:
            TALLY[id] += uniform(0, rand())
        LOG.debug("%s", HERE / "data")
        return {"v": args.year, "in": id in FEW | MANY or id in {"d", "e", "f"}, "n": len(FRAMES)}

    def main(self):
        return batchrunner.run(keys=[*"abc"], macro=self.look_up,
            output="out.csv", limit=args.limit, retries=2)

print(Job().main().calls, Job().main().calls)
"""


def test_a_script_is_the_same_in_another_process_and_folder_and_with_other_settings():
    Path("here").mkdir()
    Path("here/job.py").write_text(SCRIPT)
    first = python("job.py", "--year=2025", "--limit=1", cwd="here", PYTHONHASHSEED="1")
    assert first.stdout == "1 1\n", first.stderr
    shutil.move("here", "there")
    Path("there/job.py").write_text(SCRIPT.replace("retries=2", "\n  retries=3"))
    second = python("job.py", "--year=2025", cwd="there", PYTHONHASHSEED="2")
    assert second.stdout == "1 0\n", second.stderr
    assert "definition args has changed" in python("job.py", "--year=2026", cwd="there").stderr


def test_workers_see_the_same_function(cli):
    source = (
        "import os\nS = set('abcdef')\ndef f(id):\n import lib.calc\n return [len(S), os.getenv('A_YEAR')][1]"
    )
    write(source, lib_calc="Y = {'a', 'b', 'c'}")
    command = "run", "--keys", write_keys("ab"), "--macro", "m.py:f", "-o", "out.csv"
    cli(*command, "--workers", 1, "--limit", 1, env={"A_YEAR": "2025"})
    cli(*command, env={"A_YEAR": "2025"})
    assert Path("out.csv").read_text().count("2025") == 2


def test_two_lambdas_on_one_line_are_two_functions():
    write("f, g = lambda id: {'v': 1}, lambda id: {'v': 2}")
    run()
    write("f, g = (\n lambda id: {'v': 1},\n lambda id: {'v': 2})")
    assert run().calls == 0
    with pytest.raises(InputError, match="lambda"):
        run("m.py:g")


NOTEBOOK = """
import functools, itertools, types
CACHE, SEEN, STATE, NUMBERS, calls, model = {}, [], types.SimpleNamespace(n=0), itertools.count(), 0, None
PARAMS = {"year": 2025}

@functools.cache
def slow(id): return id

def f(id):
    global calls, model
    calls += 1
    STATE.n += 1
    model = model or {"token": id}
    SEEN.append(next(NUMBERS))
    PARAMS["id"] = id
    return CACHE.setdefault(id, dict(PARAMS, v=slow(id)))
"""


def test_what_a_run_does_to_a_cache_or_a_tally_is_no_change_but_what_the_user_does_is():
    macro = cell(NOTEBOOK, names := {})
    for keys in ("a", "ab", "abc"):
        assert run(macro, list(keys)).calls == 1
        cell("unrelated = calls", names)
    assert run(cell(NOTEBOOK)).calls == 1  # after a restart
    names["PARAMS"]["year"] = 2026
    with pytest.raises(InputError, match="last used:\n  definition PARAMS has changed\n"):
        run(macro)


def test_a_version_stands_for_the_code_but_not_for_params():
    write("def f(id, year): return {'v': 1}")
    run(version=1, params={"year": 2025})
    write("import time\nNOW = time.time()\ndef f(id, year): return {'v': NOW}")
    assert run(version="1", params={"year": 2025}).calls == 0
    with pytest.raises(InputError, match="version has changed"):
        run(version=2, params={"year": 2025})
    with pytest.raises(InputError, match="param year has changed"):
        run(version=1, params={"year": 2026})


KNOWN = [
    "API_KEY = 'SECRET'\ndef f(id): return use(API_KEY)",
    "API_KEY = 'SECRET'\nURL = f'https://a.example/{API_KEY}/b'\ndef f(id): return use(URL)",
    "H = {'Authorization': 'Bearer SECRET'}\ndef f(id): return use(H)",
    "def f(id): return use(dict(password='SECRET'))",
    "def f(id):\n user, password = 'me', 'SECRET'\n return use(password)",
    "import httpx\nC = httpx.Client(headers={'Authorization': 'SECRET'})\n"
    "def f(id): return use(C.headers['Authorization'])",
    "def f(id, client_secret='SECRET'): return use(client_secret)",
    "def f(id): return use('postgresql://me:SECRET@host/db')",
    "def f(id): return use('DRIVER=x;UID=me;PWD=SECRET;')",
    "def f(id): return use('https://a.example/?api_key=SECRET&id=' + id)",
    "def f(id): return use(os.environ['SHOP_API_KEY'])",
    "K = os.environ['SHOP_API_KEY']\ndef f(id): return use(K)",
    "H = {'X-Shop': 'Key ' + os.environ['SHOP_API_KEY']}\ndef f(id): return use(H)",
]
SUSPECTED = [
    ("TOKEN = 'SECRET'\ndef f(id): return use(TOKEN)", "TOKEN"),
    ("C = {'appid': 'SECRET', 'year': 1}\ndef f(id): return use(C)", "appid"),
    ("def f(id): return use(dict(auth=('me', 'SECRET')))", "auth"),
    ("def f(id): return use(os.environ['TRACK'])", "TRACK"),
    ("K = os.environ['TRACK']\ndef f(id): return use(K)", "TRACK"),
]
USE = "import os\ndef use(value):\n if os.path.exists('broken'): raise ValueError(value)\n"


@pytest.fixture
def install(monkeypatch):
    def install(source, secret):
        for name in ("SHOP_API_KEY", "TRACK"):
            if name in source:
                monkeypatch.setenv(name, secret)
        write(USE + source.replace("SECRET", secret))

    return install


@pytest.mark.parametrize("source", KNOWN)
def test_a_new_value_of_a_known_credential_is_no_change(source, install):
    install(source, "swordfish")
    assert run().done == 1
    install(source, "marmalade")
    assert run().calls == 0


@pytest.mark.parametrize(("source", "name"), SUSPECTED)
def test_any_other_is_a_change_until_it_is_declared(source, name, install):
    install(source, "swordfish")
    run()
    install(source, "marmalade")
    with pytest.raises(InputError, match="has changed"):
        run()
    run(secrets=[name], keep=True)
    install(source, "porridge")
    assert run(secrets=[name]).calls == 0


def test_the_offered_setting_settles_a_new_value_of_a_constant(install):
    install(source := "TOKEN = 'SECRET'\ndef f(id): return use(TOKEN)", "swordfish")
    run()
    install(source, "marmalade")
    with pytest.raises(InputError, match="--secrets TOKEN"):
        run()
    assert run(secrets=["TOKEN"]).calls == 0


def test_a_constant_that_comes_to_equal_a_password_has_changed():
    source = "PASSWORD, USER = 'postgres', 'reader'\nf = lambda id: len(USER + PASSWORD)"
    run(cell(source))
    with pytest.raises(InputError, match="definition USER"):
        run(cell(source.replace("reader", "postgres")))


@pytest.mark.parametrize("version", [None, 1])
@pytest.mark.parametrize("source", KNOWN + [source for source, _ in SUSPECTED])
def test_no_credential_is_stored(source, version, install):
    install(source, "swordfish")
    Path("broken").touch()
    assert run(version=version).failed == 1
    assert "Traceback" in on_disk()
    assert "swordfish" not in on_disk()


def test_a_credential_stays_out_without_a_source_file_or_when_only_a_library_reads_it(monkeypatch):
    monkeypatch.setenv("VENDOR_TOKEN", "marmalade")
    source = "def f(id): raise ValueError(dict(password='swordfish'), repr(__import__('os').environ.get(id)))"
    assert run(cell(source), ["VENDOR_TOKEN"]).failed == 1
    assert "swordfish" not in on_disk()
    assert "marmalade" not in on_disk()


def test_an_error_in_loading_shows_no_credential():
    write("TOKEN = 'swordfish'\nraise ValueError(TOKEN + ' at mysql://me:marmalade@host')")
    with pytest.raises(InputError, match=r"m\.py, line 2: ValueError") as stop:
        run()
    shown = "".join(traceback.format_exception(stop.value))
    assert "swordfish" not in shown
    assert "marmalade" not in shown


def test_a_dry_run_shows_no_credential(cli):
    write("def f(id, password, token, year): ...")
    params = [f"--param={pair}" for pair in ("password=pw1", "token=swordfish", "year=2025")]
    shown = cli("run", "--keys", write_keys("a"), "--macro", "m.py:f", "--dry-run", *params)
    assert "password='[hidden]', token='[hidden]', year='2025'" in shown.stdout + shown.stderr


def test_only_a_long_known_credential_is_taken_out_of_a_reply(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "9f8c1b2a7d6e4f30")
    write(
        "import os\nKEY, PASSWORD = '0a1b2c3d4e5f6a7b8c', 'admin'\n"
        "f = lambda id: {'a': KEY, 'b': PASSWORD, 'c': os.getcwd(), 'd': os.environ['SHOP_API_KEY']}"
    )
    assert run().frame.row(0) == ("A", "0a1b2c3d4e5f6a7b8c", "admin", str(Path.cwd()), "[hidden]")


def script(text, *arguments, **variables):
    """The number of calls of a script's last job, or its question."""
    Path("job.py").write_text(f"import argparse, batchrunner, os, sqlite3, sys\n{text}")
    ended = python("job.py", *arguments, **variables)
    return ended.stdout.strip() + ended.stderr


START = "print(batchrunner.run(keys=['A'], macro=f, output='out.csv', quiet=True).calls)"


@pytest.mark.parametrize(
    "text",
    [
        f"N = open('year').read()\nlib.connect(N)\ndel N\n{START}",
        f"N = sys.argv[1]\nlib.connect(N)\nN = None\n{START}",
        "def main():\n parser = argparse.ArgumentParser()\n parser.add_argument('year')\n"
        f" args = parser.parse_args()\n lib.connect(args.year)\n {START}\nmain()",
        f"with sqlite3.connect(os.environ['YEAR']) as lib.db:\n {START}",
    ],
)
def test_what_a_script_gives_to_a_connection_counts_wherever_it_keeps_it(text):
    Path("lib.py").write_text(
        "import sqlite3\ndb = None\ndef connect(name):\n global db\n db = sqlite3.connect(name)\n"
        "f = lambda id: bool(db)"
    )
    answers = []
    for year in "2025", "2025", "2026":
        Path("year").write_text(year)
        answers.append(script(f"import lib\nfrom lib import f\n{text}", year, YEAR=year))
    assert answers[:2] == ["1", "0"]
    assert "has changed" in answers[2]


def test_what_a_script_does_after_the_run_or_only_logs_is_no_change():
    text = (
        "import logging, pandas, time\nNOW = time.time()\n"
        "log, db = logging.getLogger('a'), sqlite3.connect('')\n"
        "log.info('%s', NOW)\nids = pandas.read_sql('select ?', db, params=[NOW])\n"
        f"def f(id): return log.info(id) or bool(db)\n{START}\npandas.read_csv('out.csv').to_sql('t', db)"
    )
    assert [script(text), script(text)] == ["1", "0"]


def test_a_global_that_an_earlier_job_filled_counts():
    source = "RATES = {}\ndef fill(id): RATES['A'] = id\ndef f(id): return RATES[id]"

    def both(year):
        macro = cell(source, names := {})
        batchrunner.run(keys=[year], macro=names["fill"], output=f"{year}.csv", quiet=True)
        return run(macro)

    assert both("2025").done == 1
    with pytest.raises(InputError, match="definition RATES has changed"):
        both("2026")


def test_a_cache_that_two_jobs_share_is_no_change():
    source = "C = {}\ndef get(id): return C.setdefault(id, 1)\ng, f = lambda id: get(id), lambda id: -get(id)"
    for calls in 1, 0:
        macro = cell(source, names := {})
        batchrunner.run(keys=["B"], macro=names["g"], output="first.csv", quiet=True)
        assert run(macro).calls == calls


def test_without_source_a_new_connection_is_a_change():
    source = "import sqlite3\ndb = sqlite3.connect('2025.db')\nf = lambda id: bool(db)"
    assert run(macro := cell(source)).done == 1
    assert run(macro).calls == 0
    with pytest.raises(InputError, match="a connection"):
        run(cell(source.replace("2025", "2026")))


def test_a_variable_that_a_library_in_use_reads_counts(monkeypatch):
    write("import polars\nf = lambda id: polars.__name__")
    run()
    monkeypatch.setenv("POLARS_NEVER_READS_THIS", "1")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "a.pem")
    assert run().calls == 0
    monkeypatch.setenv("POLARS_FMT_STR_LEN", "9")
    with pytest.raises(InputError, match="variable POLARS_FMT_STR_LEN is new"):
        run()


@pytest.mark.parametrize(
    ("library", "variable"),
    [("boto3", "AWS_DEFAULT_REGION"), ("openai", "AZURE_OPENAI_ENDPOINT"), ("json", "PGHOST")],
)
def test_so_does_one_under_another_name_that_says_where_calls_go(library, variable, monkeypatch):
    write(f"def f(id):\n if not id: import {library}")
    monkeypatch.setenv(variable, "one")
    run()
    for other in "PIP_INDEX_URL", "TERM", "HTTPS_PROXY", "AWS_SESSION_TOKEN", "CI_JOB_URL":
        monkeypatch.setenv(other, "http://127.0.0.1:1")
    assert run().calls == 0
    monkeypatch.setenv(variable, "two")
    with pytest.raises(InputError, match=f"variable {variable} has changed"):
        run()


LONG = {
    "sum": "def f(id): return 2025" + " + len(id)" * 2000,
    "elif": "def f(id):\n if id == 'A': return 2025\n"
    + "".join(f" elif id == {n}: return 1\n" for n in range(900)),
    "setup": "import random\nrandom.seed(int(2025"
    + " + len('')" * 2000
    + "))\nf = lambda id: random.random()",
    "chain": "Y = '2025'" + ".strip()" * 900 + "\nf = lambda id: 1",
    "nested": "Y = [2025]\nfor _ in range(3000): Y = [Y]\nf = lambda id: len(Y)",
}


@pytest.mark.parametrize("name", LONG)
def test_very_long_or_deep_code_is_read_in_full(name):
    write(LONG[name])
    assert run().done == 1
    assert run().calls == 0
    write(LONG[name].replace("2025", "2026"))
    with pytest.raises(InputError, match="has changed"):
        run()
