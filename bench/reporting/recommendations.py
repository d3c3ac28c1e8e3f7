"""The wording of recommendations, which the terminal, the dashboard and the report share."""

from bench.analysis.recommendations import (
    NoRecommendation,
    NoRecommendationCause,
    Option,
    Overtaking,
    Recommendation,
    Start,
    recommend_backend,
)
from bench.analysis.results import BenchmarkResult
from bench.reporting.cell_text import format_machine, get_workaround_subject
from bench.reporting.commands import format_adopt_command, format_resume_command
from bench.reporting.formatting import format_count, format_duration, join_words, shorten_list
from bench.reporting.ranking import MAX_NAMED_BACKENDS, format_uncertain_backends

TIE_MARK = " ≈"  # after the name of a backend that is tied with the first
DATA_LOADING_NOTE = "Data loading is left out."
CAUSE_TEMPLATES = {
    NoRecommendationCause.NOTHING_VERIFIED: "no backend is verified",
    NoRecommendationCause.BASELINE_NOT_TIMED: "the baseline, {backend}, was not timed",
    NoRecommendationCause.NOISY: "the machine was busy",
    NoRecommendationCause.TOO_FEW_PROCESSES: "{backend} has not been timed in enough processes",
}
REMEDIES = {
    NoRecommendationCause.NOTHING_VERIFIED: "Remove the cause that its cells name, and then run",
    NoRecommendationCause.BASELINE_NOT_TIMED: "Remove the cause that the baseline's cell names, and then run",
    NoRecommendationCause.NOISY: "Stop the other programs, and time it again with",
    NoRecommendationCause.TOO_FEW_PROCESSES: "Complete it with",
}
OVERTAKING_LABELS = {Overtaking.TOO_CLOSE: "Too close to call against", Overtaking.NEVER: "Never overtaking"}


def format_recommendation(recommendation: Recommendation | NoRecommendation) -> str:
    if isinstance(recommendation, NoRecommendation):
        return f"No recommendation: {format_obstacle(recommendation)}."
    sentences = [_format_choice(recommendation)]
    sentences += format_uncertain_backends([option.backend for option in recommendation.uncertain_options])
    if not recommendation.is_switch_recommended and (
        recommendation.tied_options or recommendation.best != recommendation.baseline
    ):
        sentences.append(f"Leaving {recommendation.baseline.backend} is not sure to save any time.")
    return " ".join(sentences)


def format_obstacle(obstacle: NoRecommendation) -> str:
    return CAUSE_TEMPLATES[obstacle.cause].format(backend=obstacle.backend)


def _format_choice(recommendation: Recommendation) -> str:
    job = f"For {format_count(recommendation.steps, 'step')} from a {recommendation.start} start"
    if recommendation.is_partial:
        job += ", of the backends that --quick ran"
    if recommendation.tied_options:
        return f"{job}, {_format_tie(recommendation)}"
    best = recommendation.best
    total = f"{best.backend}: {format_duration(best.total_s)} in all"
    if recommendation.is_switch_recommended:
        return f"{job}, use {total}, which {_format_saving(recommendation)}."
    if best != recommendation.baseline:
        return f"{job}, the quickest is {total}."
    reason = "ends as soon" if len(recommendation.options) > 1 else "is verified"
    return f"{job}, stay on {total}. No other backend {reason}."


def _format_tie(recommendation: Recommendation) -> str:
    options = [recommendation.best, *recommendation.tied_options]
    names = [f"{option.backend} ({format_duration(option.total_s)})" for option in options]
    tie = f"it is too close to call between {join_words(shorten_list(names, MAX_NAMED_BACKENDS))}."
    if recommendation.is_switch_recommended:
        return f"{tie} The first {_format_saving(recommendation)}."
    return tie


def _format_saving(recommendation: Recommendation) -> str:
    saved_s = recommendation.best.saved_s
    baseline = recommendation.baseline
    if saved_s < 0:
        return f"takes {format_duration(-saved_s)} longer than {baseline.backend}, which is not verified"
    fraction = min(saved_s / baseline.total_s, 0.99)
    baseline_total = f"{baseline.backend}'s {format_duration(baseline.total_s)}"
    return f"saves {format_duration(saved_s)} ({fraction:.0%}) of {baseline_total}"


def format_overtaking(option: Option) -> str:
    """Round a step count to two significant digits, which is the precision of a startup time."""
    match option.overtakes_after:
        case None:
            return "baseline"
        case Overtaking() as overtaking:
            return overtaking.value
        case 0:
            return "at once"
        case step_count:
            rounded = float(f"{step_count:.2g}")
            return f"{rounded:,.0f}"


def format_conditions(result: BenchmarkResult, recommendation: Recommendation | NoRecommendation) -> str:
    """Name the machine and the package versions for which `recommendation` holds."""
    if isinstance(recommendation, Recommendation):
        options = [recommendation.best, *recommendation.tied_options, recommendation.baseline]
        cells = [result.cells_by_backend[option.backend] for option in options]
    else:
        cells = [result.first_cell]
    versions = {f"{package} {version}" for cell in cells for package, version in cell.versions.items()}
    version_clause = f", with {', '.join(sorted(versions))}" if versions else ""
    conditions = f"Measured on {format_machine(result.machine)}{version_clause}. {DATA_LOADING_NOTE}"
    return " ".join([conditions, *_format_omissions(result)])


def _format_omissions(result: BenchmarkResult) -> list[str]:
    names = result.omitted_backends
    if not names:
        return []
    return [
        f"--quick left out {format_count(len(names), 'backend')}: {', '.join(names)}. "
        "To complete the run, repeat the command with --resume in place of --quick."
    ]


def format_recommended_command(
    result: BenchmarkResult, recommendation: Recommendation | NoRecommendation
) -> str | None:
    """Return the `bench adopt` command for `recommendation`, or None if there is nothing to adopt."""
    if isinstance(recommendation, NoRecommendation) or not recommendation.is_switch_recommended:
        return None
    return format_adopt_command(result, recommendation.best.backend)


def format_summary(result: BenchmarkResult, steps: int) -> list[str]:
    """Return the recommendation for a cold start, followed by that for a warm start and by the details."""
    cold = recommend_backend(result, steps, Start.COLD)
    warm = recommend_backend(result, steps, Start.WARM)
    lines = [format_recommendation(cold), format_recommendation(warm)]
    if isinstance(cold, NoRecommendation) or isinstance(warm, NoRecommendation):
        obstacle = cold if isinstance(cold, NoRecommendation) else warm
        assert isinstance(obstacle, NoRecommendation)
        remedy = f"{REMEDIES[obstacle.cause]}: {format_resume_command([result])}"
        return [*dict.fromkeys(lines), remedy, *_format_omissions(result)]
    lines += _format_break_even_points(cold, warm)
    best_by_backend = {option.backend: option for option in (cold.best, warm.best)}
    lines += [_format_workarounds(option) for option in best_by_backend.values() if option.workarounds]
    lines += _format_omissions(result)
    command = format_recommended_command(result, cold)
    lines.append(f"{DATA_LOADING_NOTE} To act on it: {command}" if command else DATA_LOADING_NOTE)
    return lines


def _format_workarounds(option: Option) -> str:
    subjects = list(map(get_workaround_subject, option.workarounds))
    return f"{option.backend} needs {format_count(len(subjects), 'workaround')}: {', '.join(subjects)}."


def _format_break_even_points(cold: Recommendation, warm: Recommendation) -> list[str]:
    baseline = cold.baseline.backend
    warm_by_backend = {option.backend: option for option in warm.options}
    step_counts = [
        f"{option.backend} {format_overtaking(option)} / {format_overtaking(warm_by_backend[option.backend])}"
        for option in cold.options
        if isinstance(option.overtakes_after, int)
    ]
    lines = []
    if step_counts:
        lines.append(f"Steps to overtake {baseline}, cold / warm: {', '.join(step_counts)}.")
    for overtaking, label in OVERTAKING_LABELS.items():
        backends = [option.backend for option in cold.options if option.overtakes_after == overtaking]
        if backends:
            lines.append(f"{label} {baseline}: {', '.join(backends)}.")
    return lines
