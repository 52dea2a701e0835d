"""What a plain table's columns are taken for."""

import pytest
from planted_energy import planted

from gpuvec import InputError, InputWarning
from gpuvec.energy import Model, fit, predict
from gpuvec.energy.columns import check_layout
from gpuvec.energy.tables import read_table

pytestmark = pytest.mark.filterwarnings("error")

ROWS = "a,0.5,40,15,{}\nb,2,250,7,{}\nc,1,90,4,{}\n"


@pytest.fixture
def read(saved):
    def table(text, columns=None, units=None, **more):
        return read_table(saved(text), check_layout(columns, units, **more))

    return table


def with_column(name, cells=(300, 900, 500)):
    return f"name,seconds,joules,adds,{name}\n" + ROWS.format(*cells)


@pytest.mark.parametrize(
    "name",
    [
        *("energy_mJ", "ENERGYMJ", "Power (mW)", "dynamic_J", "edp", "TDP", "pcie_clock"),
        *("temp", "gpuTemp", "Temperature (°C)", "vdd_mV", "hit_rate", "sm_util", "Occupancy"),
        *("GB/s", "tokens_per_s", "busy %", "ipc", "time_ms", "st_dev"),
    ],
)
def test_other_quantities_are_not_counts_unless_the_user_says_so(read, name):
    table = read(with_column(name))
    assert (list(table.counts), list(table.not_counts)) == (["adds"], [name])
    assert list(read(with_column(name), counts=["adds", name]).counts) == ["adds", name]


@pytest.mark.parametrize(
    "name", ["flops", "clock_cycles", "attempts", "bytes_per_launch", "elapsed_cycles", "w", "L2"]
)
def test_counts_with_similar_names_stay(read, name):
    assert list(read(with_column(name)).counts) == ["adds", name]


@pytest.mark.parametrize("cells", [(40e3, 250e3, 90e3), (0.08, 0.125, 0.09)])
def test_the_measurement_under_another_name_is_not_a_count(saved, cells):
    with pytest.warns(InputWarning, match=r"left out 'total' \(the measurement again\)"):
        assert list(fit(saved(with_column("total", cells))).picojoules) == ["adds"]


def test_a_rate_is_a_count_where_each_row_lasts_a_second(read):
    assert list(read("name,seconds,watts,sm_util,temp\na,1,90,0.5,60\n").counts) == ["sm_util"]


def test_a_models_own_terms_are_counts_whatever_they_are_called(saved):
    model = Model(idle_watts=1, picojoules={"sm_mhz": 1e12, "temp": 2e12})
    assert predict(model, saved("name,seconds,sm_mhz,temp\na,1,800,50\n"))["joules"][0] == 901


@pytest.mark.parametrize(
    ("header", "columns", "units"),
    [
        ("workload,Time (ms),energy_mJ,adds,clocks.sm [MHz]", None, None),
        ("bench,latencyms,ENERGY_MJ,adds,avg_freq", None, None),
        ("job,kernel_ms_avg,used_mJ,adds,f", {"time": "Kernel ms avg", "joules": "used_mJ"}, None),
        ("job,t,e,adds,f", {"seconds": "t", "joules": "e"}, {"seconds": "ms", "e": 1e-3}),
        ("name,seconds,joules,adds,core_mhz", None, {"seconds": "1/1000", "joules": "mJ"}),
    ],
)
def test_columns_and_units_come_from_names_or_from_the_user(read, header, columns, units):
    columns = columns and columns | {"sm_mhz": "f"}
    table = read(f"Power results, day 1\n{header}\n" + ROWS.format(900, 1200, ""), columns, units)
    assert table.names == ("a", "b", "c") and list(table.counts) == ["adds"]
    assert table.seconds == pytest.approx([5e-4, 2e-3, 1e-3])
    assert table.joules == pytest.approx([0.04, 0.25, 0.09])
    assert table.clocks["sm_mhz"][:2].tolist() == [900, 1200]


def test_columns_of_watts_by_clock_become_rows(read):
    text = "name,busy,w_900_800,W 1200 800\na,0.5,100,150\nb,0.25,80,110\n"
    with pytest.raises(InputError, match=r"watts=w_\{sm_mhz\}"):
        read(text)
    with pytest.warns(InputWarning, match="taken as one second's"):
        table = read(text, {"watts": "w_{sm_mhz}_{memory_mhz}"})
    columns = table.names, table.counts["busy"], *table.clocks.values(), table.joules
    assert list(zip(*columns, strict=True)) == [
        ("a", 0.5, 900, 800, 100),
        ("a", 0.5, 1200, 800, 150),
        ("b", 0.25, 900, 800, 80),
        ("b", 0.25, 1200, 800, 110),
    ]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("name,seconds,joules,n\na,500,40,1\n", "about 0.08 W.*--unit seconds=ms"),
        (with_column("loads").replace("0.5", "5e-4"), "'a' drew up to 80,000 W"),
        (with_column("freq", (1.2, 1.4, 1.4)), "1.2 MHz .* --unit sm_mhz"),
    ],
)
def test_values_that_suggest_another_unit_are_named(read, text, said):
    with pytest.warns(InputWarning, match=said):
        read(text)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"columns": {"seconds": "secnds"}}, "no column 'secnds'; did you mean 'seconds'"),
        ({"columns": {"joule": "adds"}}, "not a field or a count; did you mean 'joules'"),
        ({"columns": {"watts": "w_{core}"}}, "no column fits"),
        ({"units": {"seconds": "days?"}}, "no unit of seconds; use ns"),
        ({"units": {"joules": "MJ"}}, "no unit of joules"),
        ({"units": {"adds": 0}}, "a factor like"),
        ({"units": {"add": 2}}, "did you mean 'adds'"),
        ({"group": "family"}, "no column 'family'"),
        ({"counts": "adds"}, "wrong type; give a list"),
    ],
)
def test_a_faulty_mapping_is_refused(read, given, said):
    with pytest.raises(InputError, match=said):
        read(with_column("loads"), **given)


@pytest.mark.parametrize("name", ["time", "timestamp", "time_min"])
def test_a_time_with_no_unit_is_not_guessed(read, name):
    with pytest.raises(InputError, match=f"--column seconds={name} --unit"):
        read(f"name,{name},watts,adds\na,5,100,3\n")


@pytest.mark.parametrize("key", ["seconds", "Duration (min)"])
def test_a_mapped_time_that_may_be_minutes_needs_its_unit(read, key):
    text, columns = "name,Duration (min),watts,adds\na,5,100,3\n", {"seconds": "Duration (min)"}
    with pytest.raises(InputError, match="--unit seconds=min"):
        read(text, columns)
    assert read(text, columns, {key: "min"}).seconds[0] == 300


def test_only_a_plain_table_has_columns_to_map():
    with pytest.raises(InputError, match="not a plain table"):
        fit(planted(), units={"seconds": "ms"})
