"""The results as Markdown."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from benchmarks.engines import ENGINES, OURS, OURS_FROM_SAVED_MODEL, PEERS
from benchmarks.results import Build, Heat, Results, Sharing, by_threads, mean_speed, plural

MEBIBYTE = 1 << 20
NOTHING = "–"


def table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["--:"] * (len(columns) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [columns, rule, *rows])


def ratio(value: float | None) -> str:
    return NOTHING if value is None else f"{value:.2f}"


def _time(milliseconds: float) -> str:
    return f"{milliseconds:.0f}" if milliseconds >= 100 else f"{milliseconds:#.3g}".rstrip(".")


def heading(results: Results) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in results.versions.items())
    paragraphs = [f"# {results.processor}", f"{versions}."]
    if results.avx2:
        paragraphs.append("Every engine is held to AVX2.")
    return "\n\n".join(paragraphs)


def _cell(heat: Heat, engine: str) -> str:
    if engine not in heat.entries:
        return NOTHING
    entry = heat.entries[engine]
    if entry.milliseconds is None:
        return "did not run"
    text = (
        f"**{_time(entry.milliseconds)}**"
        if engine == heat.best_peer
        else _time(entry.milliseconds)
    )
    if entry.is_right:
        return text
    return f"{text} (off)" if engine in PEERS else f"{text} (WRONG)"


def _saved_model_ratio(heat: Heat) -> float | None:
    saved, tflite = heat.time_of(OURS_FROM_SAVED_MODEL), heat.time_of(OURS)
    return saved / tflite if saved and tflite else None


def _notes(heats: Sequence[Heat]) -> str:
    """Why an engine did not run, or how far off it was. Each is said once."""
    models: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for heat in heats:
        for engine, entry in heat.entries.items():
            if not entry.is_right:
                remark = entry.failure or f"off by {entry.deviation:.2g} of the largest value"
                models[engine, remark][heat.model] = None
    return "\n".join(
        f"- {engine} on {', '.join(names)}: {remark}" for (engine, remark), names in models.items()
    )


def heats(title: str, section: Sequence[Heat]) -> str:
    """A table for each number of threads."""
    engines = [name for name in ENGINES if any(name in heat.entries for heat in section)]
    has_saved_models = OURS_FROM_SAVED_MODEL in engines
    columns = ["model", *engines, "speed-up", *["SavedModel / .tflite"] * has_saved_models]
    parts = [
        f"## {title}",
        "Median milliseconds, the Python call included. The speed-up is the time of the best peer,"
        " in bold, over tflower's.",
    ]
    for threads, group in by_threads(section).items():
        rows = [
            [
                heat.model,
                *(_cell(heat, engine) for engine in engines),
                ratio(heat.speed_of(OURS)),
                *[ratio(_saved_model_ratio(heat))] * has_saved_models,
            ]
            for heat in group
        ]
        mean = f"**{ratio(mean_speed(group))}**"
        rows.append(["geometric mean", *[""] * len(engines), mean, *[""] * has_saved_models])
        parts += [f"### {plural(threads, 'thread')}", table(columns, rows)]
    return "\n\n".join(filter(None, [*parts, _notes(section)]))


def builds(measured: Sequence[Build]) -> str:
    columns = ["model", "compile, s", "peak, MiB", "arena, MiB", "live, MiB", "arena / live"]
    rows = [
        [
            build.model,
            f"{build.seconds:.1f}",
            f"{build.peak_bytes / MEBIBYTE:.0f}",
            f"{build.arena_bytes / MEBIBYTE:.2f}",
            f"{build.live_bytes / MEBIBYTE:.2f}",
            ratio(build.arena_bytes / build.live_bytes if build.live_bytes else None),
        ]
        for build in measured
    ]
    explanation = (
        "From a new process to the first result, imports included, with no cache. The peak is that"
        " process's resident size, and live is the largest set of tensors that are live together."
    )
    return "\n\n".join(["## Cold compile and memory", explanation, table(columns, rows)])


def sharing(measured: Sharing) -> str:
    alone = measured.scenarios[0].milliseconds
    rows = [
        [
            scenario.name,
            _time(scenario.milliseconds),
            ratio(scenario.milliseconds / alone),
            ratio(scenario.proportional_slowdown),
        ]
        for scenario in measured.scenarios
    ]
    facts = [
        f"- In the second after a call, it uses {measured.idle_cpu_share:.2%} of a core.",
        f"- Confined to one core, it defaults to"
        f" {plural(measured.default_threads_on_one_core, 'thread')}.",
        *["- Its result is WRONG."] * (not measured.is_right),
    ]
    times = table([measured.model, "mean ms", "slowdown", "in proportion"], rows)
    return "\n\n".join(["## Sharing the machine", times, "\n".join(facts)])
