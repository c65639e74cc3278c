"""`report.html` in a real browser. Most rows are synthetic, to limit compile time."""

import dataclasses
import itertools
import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from intentgym import benchmarks, envs
from intentgym.benchmarks import report
from intentgym.benchmarks.analysis import table_formatting
from intentgym.benchmarks.detectors.comparison import DETECTOR_METRICS
from intentgym.benchmarks.execution import case_execution
from intentgym.benchmarks.replay_scene import build_default_scene
from intentgym.benchmarks.specs import get_metric_set
from intentgym.benchmarks.storage import manifests
from intentgym.core import task_registry

MARKUP_NAMES = (
    "</script><img src=x onerror=alert(1)>",
    "=1+1",
    "__proto__",
    "$x$",
    "{{ 7 * 7 }}",
    "<!--<script>",
    "Infinity",
)
MANY_AGENTS = (*MARKUP_NAMES, *(f"qmdp+switching-{number}" for number in range(9)), "oracle")
USERS = "ideal", "noisy"
CHROMIUM_FLAGS = (
    "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"
)
READ_ROWS_SCRIPT = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent.trim().replaceAll('−', '-')))"


def make_episodes(env, agents, users=USERS, episodes=4, steps=10, **columns):
    """Return synthetic episodes in which each agent costs more than the previous one."""
    rows = pd.DataFrame(
        itertools.product([env], agents, users, range(episodes)), columns=["env", "agent", "user", "episode"]
    )
    rng, agent_index = np.random.default_rng(0), pd.factorize(rows["agent"])[0]
    intervention_column = get_metric_set(env).intervention_metric.numerator
    values = {
        "return": -(4.0 + 7 * agent_index + rng.random(len(rows))) * 10,
        intervention_column: rng.integers(3, size=len(rows)) * (agent_index % 2),
    }
    return rows.assign(**{"steps": steps, "goals": 10} | values | columns)


def make_results(config, episodes, **manifest):
    return benchmarks.results.compute_results(
        manifests.build_manifest(config, case_execution.ExecutionResult(episodes, [], []), False) | manifest, episodes
    )


@pytest.fixture(scope="module")
def config():
    return benchmarks.plan("wheelchair", "manual+kld", USERS, episodes=4)


@pytest.fixture(scope="module")
def simulated_run(config):
    results = make_results(config, config.run())
    return results, report.generate_replays(config, results, None)


@pytest.fixture(scope="module")
def many_agent_run(config, simulated_run):
    """Return results and replays of eighteen agents, with markup in every name."""
    others = make_episodes("wheelchair", MANY_AGENTS, seed=0, task_options="default", finished=True)
    results = make_results(
        config,
        pd.concat([simulated_run[0].episodes, others], ignore_index=True).replace({"noisy": MARKUP_NAMES[0]}),
        trainings={MARKUP_NAMES[0]: MARKUP_NAMES[1:4]},
        failures=[{"env": "wheelchair", "kind": "agent", "name": MARKUP_NAMES[0], "cause": MARKUP_NAMES[0]}],
        suite={"name": MARKUP_NAMES[0], "version": 1, "departures": []},
        fingerprints={f"agent {MARKUP_NAMES[0]}": "0123"},
    )
    replays = [
        simulated_run[1][0]._replace(agent=MARKUP_NAMES[0]),
        report.ReplayFailure("wheelchair", MARKUP_NAMES[0], MARKUP_NAMES[0]),
    ]
    return results, replays


@pytest.fixture(scope="module")
def browser_page():
    path = shutil.which("chromium")
    assert path, "These tests need chromium on the PATH."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS.split())
        yield browser.new_page(viewport={"width": 1200, "height": 800}, offline=True)
        browser.close()


@pytest.fixture
def open_report(browser_page, tmp_path):
    """Return a function that opens a report. Any log message, error, dialog or request fails the test."""
    path, events = tmp_path / "report.html", []

    def record_event(event):
        if getattr(event, "url", "").partition("#")[0] != path.as_uri():
            events.append(event)

    def open_report(results, replays=()):
        path.write_text(report.render_report(results, replays), encoding="utf-8")
        browser_page.goto(path.as_uri())
        return browser_page

    for event_type in (event_types := ("console", "pageerror", "request", "dialog")):
        browser_page.on(event_type, record_event)
    yield open_report
    assert "NaN" not in browser_page.locator("main").inner_html()
    for event_type in event_types:
        browser_page.remove_listener(event_type, record_event)
    assert not events


def read_table_rows(page, label):
    return page.locator(f'table[aria-label="{label}"] tbody tr').evaluate_all(READ_ROWS_SCRIPT)


def test_page_shows_values_of_result_tables(open_report, many_agent_run):
    results, page = many_agent_run[0], open_report(*many_agent_run)
    expected = (
        table_formatting.format_table_cells(results.leaderboard).drop(columns=["Environment", "Rank"]).values.tolist()
    )
    assert [[row[1], row[2], *row[4:]] for row in read_table_rows(page, "Leaderboard")] == expected

    rows = results.summary.query("figure == 'cost_per_goal' and user == 'ideal'")
    expected = dict(table_formatting.format_table_cells(rows)[["Agent", "Value"]].values)
    assert {row[0]: row[1] for row in read_table_rows(page, "Cost by user")} == expected
    assert (
        read_table_rows(page, "Training seeds")[0][:3]
        == table_formatting.format_table_cells(results.seeds).values[0, 1:4].tolist()
    )

    page.get_by_role("combobox", name="Against").select_option("__proto__")
    expected = dict(
        table_formatting.format_table_cells(results.pairs.query("other == '__proto__'"), 2)[
            ["Agent", "Difference"]
        ].values
    )
    actual = read_table_rows(page, "Paired differences")
    assert {row[0]: row[1] for row in actual} == expected
    assert {row[0]: row[2] for row in actual}.items() >= {("=1+1", "better"), ("$x$", "worse")}


def test_keyboard_sorts_numerically_with_missing_values_last(open_report, many_agent_run):
    page, ranked = open_report(*many_agent_run), list(many_agent_run[0].leaderboard["agent"])
    table = page.get_by_role("table", name="Leaderboard")
    for order, expected in ("ascending", ranked), ("descending", ranked[::-1]):
        table.get_by_role("button", name="Cost").first.press("Enter")
        assert [row[1] for row in read_table_rows(page, "Leaderboard")] == expected
        assert table.locator(f"[aria-sort={order}]").all_text_contents() == ["Cost"]
    for _ in range(2):
        table.get_by_role("button", name="Rank").press("Space")
        assert read_table_rows(page, "Leaderboard")[-1][:2] == ["–", "oracle"]


def test_names_are_not_parsed_as_markup(open_report, many_agent_run):
    page = open_report(*many_agent_run)
    assert {row[1] for row in read_table_rows(page, "Leaderboard")} >= set(MARKUP_NAMES)
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    for selector in "header p", "#failures", "#settings", *(f"#wheelchair-{x}" for x in ("users", "seeds", "replay")):
        assert MARKUP_NAMES[0] in page.locator(selector).first.text_content()
    assert "The users are simulated" in page.locator("header").text_content()
    assert "default-src 'none'" in page.locator("meta[http-equiv]").get_attribute("content")


@pytest.mark.parametrize("width", [375, 1200])
def test_labels_do_not_overlap_and_page_fits_viewport(open_report, many_agent_run, browser_page, width):
    browser_page.set_viewport_size({"width": width, "height": 800})
    labels = open_report(*many_agent_run).locator("#wheelchair-agency .point text")
    boxes = labels.evaluate_all("texts => texts.map(text => text.getBoundingClientRect().toJSON())")
    assert len(boxes) == 18
    for a, b in itertools.combinations(boxes, 2):
        assert a["right"] <= b["left"] or b["right"] <= a["left"] or abs(a["top"] - b["top"]) >= 12
    assert browser_page.evaluate("document.documentElement.scrollWidth") <= width


def test_replays_match_scored_episodes(simulated_run):
    results, replays = simulated_run
    episodes = results.episodes.set_index(["user", "episode"])
    assert {each.user for each in replays} == set(USERS)
    assert min(each.scored_return for each in replays) == episodes["return"].min()
    for each in replays:
        row, (goal,) = episodes.loc[each.user, each.episode], each.scene.subjects
        assert each.returns[-1] == pytest.approx(row["return"], abs=0.01)
        assert (len(each.returns) - 1, len(goal.change_steps)) == (row["steps"], row["changes"])
        assert sum(step < row["steps"] for step in goal.alarm_steps) == row["detected"] + row["false_alarms"]
    assert report.render_report(results, replays) == report.render_report(results, replays)


def test_player_seeks_plays_and_pauses(open_report, simulated_run):
    page, replay = open_report(*simulated_run), simulated_run[1][1]
    page.get_by_label("Episode").select_option(index=1)
    slider, readout, (goal,) = page.get_by_role("slider"), page.locator(".readout"), replay.scene.subjects
    assert page.locator(".timeline .alarm").count() == len(goal.alarm_steps)
    assert page.locator(".timeline .change").count() == len(goal.change_steps)
    before = page.locator(".scene .robot").get_attribute("d")
    slider.fill("30")
    assert page.locator(".scene .robot").get_attribute("d") != before
    mode = np.argmax(goal.belief_percent[30])
    assert f"true: goal {goal.intent[30]} · most probable: goal {mode} " in readout.text_content()

    page.get_by_label("Speed").select_option("4×")
    page.get_by_role("button", name="Play").click()
    expect(readout).not_to_contain_text("Step 30 ")
    page.get_by_role("button", name="Pause").click()
    paused = slider.input_value()
    page.wait_for_timeout(200)
    assert slider.input_value() == paused
    page.locator(".timeline").click()
    assert slider.input_value() != paused
    slider.press("End")
    assert float(readout.text_content().split("−")[-1]) == pytest.approx(-replay.scored_return, abs=0.06)


def test_replay_draws_belief_about_object(open_report):
    config = benchmarks.plan("wall", "passive,passive+heading", "typical", episodes=1)
    episodes = make_episodes("wall", ["passive", "passive+heading"], ["typical"], 1, steps=500)
    (replay,) = report.generate_replays(config, make_results(config, episodes), None)
    assert (replay.agent, replay.finished) == ("passive+heading", True)

    page = open_report(make_results(config, pd.concat([make_episodes("room", ["manual"]), episodes])), [replay])
    page.get_by_role("link", name="wall").click()
    (wall,) = replay.scene.subjects
    page.get_by_role("slider").fill(str(wall.change_steps[0]))
    assert page.locator(f".scene .intent-ring.intention-{wall.intent[wall.change_steps[0]]}").count() == 1
    assert page.locator(".scene .segment").count() == page.locator(".scene .intent-fill").count() == 1
    assert page.locator(".timeline .change").count() == len(wall.change_steps)
    assert "The benchmark scored" in page.locator(".outcome").text_content()  # the score is synthetic


def test_plugin_error_omits_only_its_replay(open_report):
    calls = itertools.count()

    def failing_agent(observation):
        if next(calls) >= 20:
            raise RuntimeError("call limit")
        return 0

    config = benchmarks.plan("wheelchair", {"mine": failing_agent}, "ideal", episodes=4)
    results = make_results(config, make_episodes("wheelchair", ["mine"], ["ideal"]))
    replay, failure = report.generate_replays(config, results, None)
    assert (len(replay.returns), replay.finished, failure.agent) == (21, False, "mine")
    assert "RuntimeError: call limit" in open_report(results, [replay, failure]).locator(".notice").text_content()


def test_replay_agents_are_validated(config, simulated_run):
    assert report.validate_replay_agents(config, None) is None
    assert report.validate_replay_agents(config, "manual+kld, manual+kld") == report.validate_replay_agents(
        config, ["manual+kld"]
    )
    assert report.generate_replays(config, simulated_run[0], report.validate_replay_agents(config, "")) == []
    with pytest.raises(ValueError, match=r"Cannot replay 'ml'.*Choose from: manual\+kld"):
        report.validate_replay_agents(config, "manual+kld,ml")


def test_sweep_has_leaderboard_for_each_point(open_report, config):
    orders = {5: ["a", "b"], 10.5: ["b", "a"]}
    episodes = pd.concat([make_episodes("wheelchair", order, sweep_threshold=value) for value, order in orders.items()])
    page = open_report(make_results(config, episodes, sweep={"threshold": list(orders)}))
    assert page.locator("#wheelchair-sweep .series circle").count() == 4
    for value, order in orders.items():
        page.get_by_label("Sweep point").select_option(f"threshold={value}")
        assert [row[1] for row in read_table_rows(page, "Leaderboard")] == order


def test_detection_section_shows_comparison_or_agent_alarms(open_report, simulated_run):
    assert open_report(simulated_run[0]).locator("#wheelchair-detection .point text").all_text_contents() == [
        "manual+kld"
    ]
    rows = pd.DataFrame(
        itertools.product(["kld", "adaptive"], ["own", "curve"], ["ideal", "all"]),
        columns=["estimator", "point", "user"],
    )
    columns = {metric.name + end: np.arange(8.0) for metric in DETECTOR_METRICS for end in ("", "_low", "_high")}
    rows = rows.assign(env="wheelchair", model="ideal", detector=rows["estimator"], threshold=np.nan, **columns)
    page = open_report(dataclasses.replace(simulated_run[0], detectors=rows))
    assert page.locator("#wheelchair-detection .series").count() == 2 * 3
    page.get_by_role("button", name="adaptive").press("Enter")
    assert page.locator(".series.faded").count() == 3
    assert read_table_rows(page, "At their default thresholds")[0][:2] == ["adaptive", "5.0 [5.0, 5.0]"]
    page.locator("#wheelchair-detection select").select_option("ideal")
    assert read_table_rows(page, "At their default thresholds")[0][:2] == ["adaptive", "4.0 [4.0, 4.0]"]


@pytest.mark.parametrize(
    ("episodes", "expected"),
    [
        (make_episodes("wheelchair", ["manual"], ["ideal"], 1, **{"return": -62.5}), ["6.2"]),
        (make_episodes("wheelchair", ["a", "b"], episodes=1, goals=[10, 10, 0, 0], **{"return": -50.0}), ["5.0", "∞"]),
        (make_episodes("wheelchair", ["oracle"], goals=0), ["∞"]),
        (make_episodes("room", ["random+dbn"]), []),
    ],
    ids=["one episode", "no goal reached", "no finite cost", "no agent ranked"],
)
def test_page_renders_degenerate_results(open_report, config, episodes, expected):
    page = open_report(make_results(config, episodes))
    assert [
        next(cell for cell in row if "." in cell or "∞" in cell) for row in read_table_rows(page, "Leaderboard")
    ] == expected
    assert page.get_by_role("heading", name="Leaderboard").is_visible()


def test_report_ranks_agent_without_goals_last(open_report, config):
    episodes = make_episodes(
        "wheelchair", ["stuck", "manual"], goals=[0] * 8 + [10] * 8, finished=[False] * 8 + [True] * 8
    )
    page = open_report(make_results(config, episodes))
    rank, agent, cost, *_, finished = read_table_rows(page, "Leaderboard")[-1]
    assert (rank, agent, cost, finished) == ("2", "stuck", "∞", "0.0 [0.0, 60.2]")
    assert read_table_rows(page, "Paired differences") == [["stuck", "∞", "worse", ""]]


def register_shelf_variant(shelf_task, name, **components):
    spec = dataclasses.replace(task_registry.get_task(shelf_task), name=name, gym_id=f"test/{name}-v0", **components)
    return task_registry.register_task(spec, replace=True).name


def run_with_replays(env, agents, **settings):
    config = benchmarks.plan(env, agents, "shaky", episodes=8, **settings)
    results = make_results(config, config.run())
    return results, report.generate_replays(config, results, None)


def get_headings(page, label):
    return page.locator(f'table[aria-label="{label}"] thead th').all_text_contents()


def test_plugin_task_has_custom_metric_default_replay_and_no_empty_column(open_report, shelf_task):
    metric = benchmarks.Metric("two", lambda previous, timestep: 2.0, heading=MARKUP_NAMES[0], per="steps")
    results, replays = run_with_replays(shelf_task, "manual,assistant", metrics=metric)
    page, replay = open_report(results, replays), replays[0]
    assert get_headings(page, "custom metrics") == ["Agent", MARKUP_NAMES[0]]
    assert [row[1] for row in read_table_rows(page, "custom metrics")] == ["2.00 [2.00, 2.00]"] * 2
    assert get_headings(page, "Leaderboard")[4:] == ["Behind the best", "Worst user", "Their cost", "Finished %"]
    assert page.locator("#shelf-agency, .scene, .notice").count() == 0

    assert replay.returns[-1] == replay.scored_return
    (track,) = replay.scene.subjects
    assert page.locator(".timeline .true-intent").count() == len(track.change_steps) + 1
    assert page.locator(".timeline .belief-cell").count() > 1
    assert page.locator(".timeline .return").get_attribute("d").count("L") == len(replay.returns) - 1
    page.get_by_role("slider").fill("3")
    expected = f"true: intent {track.intent[3]} · most probable: intent {np.argmax(track.belief_percent[3])} "
    assert expected in page.locator(".readout").text_content()


def test_plugin_task_without_estimator_draws_its_scene_with_polygons(open_report, shelf_task):
    def build_scene(world, timesteps):
        position = timesteps.info["gripper"][:, 0]
        return build_default_scene(world, timesteps)._replace(
            path_m=np.column_stack([position, np.zeros_like(position)]),
            goals_m=np.column_stack([world, np.zeros_like(world)]),
            polygons_m=[[(-1, 0.1), (1, 0.1), (0, 0.3)]],
        )

    def get_scene_info(state):
        _, position, _ = state
        assert position.shape == (1,)
        return {"gripper": position}

    environment = task_registry.get_task(shelf_task).environment
    env = register_shelf_variant(
        shelf_task,
        "shelf-scene",
        environment=envs.EnvironmentSpec(make_task=environment.make_task, users=environment.users),
        benchmark=benchmarks.BenchmarkSpec(replay=benchmarks.ReplaySceneSpec(build_scene, get_scene_info)),
    )
    results, replays = run_with_replays(env, "manual")
    page = open_report(results, replays)
    assert page.locator(".notice").all_text_contents() == []
    assert page.locator(".scene polygon").get_attribute("points").count(",") == 3
    assert (page.locator(".scene .true-goal").count(), page.locator(".belief-cell, .belief-bar").count()) == (1, 0)
    assert page.locator("summary").all_text_contents() == ["Performance, for each episode (cost = -return)"]
