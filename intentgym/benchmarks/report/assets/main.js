// Shows one environment at a time. A URL fragment such as #TASK or #TASK-replay selects it.

const ENVIRONMENTS = JSON.parse(document.getElementById("results").textContent);
const SECTIONS = [
  ["leaderboard", "Leaderboard", "Leaderboard", buildLeaderboardSection],
  ["custom", "Custom", "Custom metrics", buildCustomMetricSection],
  ["sweep", "Sweep", "Cost across the sweep", buildSweepSection],
  ["users", "Users", "Results by user", buildUserSection],
  ["agency", "Agency", "Performance against user agency", buildAgencySection],
  ["pairs", "Pairs", "Paired differences", buildPairSection],
  ["seeds", "Seeds", "Spread over training seeds", buildSeedSection],
  ["detection", "Detection", "Detecting a change of intention", buildDetectionSection],
  ["replay", "Replay", "Replay", buildReplaySection],
  ["metrics", "Metrics", "All metrics", buildMetricSection],
];
const main = document.querySelector("main"), nav = document.querySelector("nav");
let currentEnv, sweepPointIndex = 0, drawnWidth;

function renderSections() {
  const env = currentEnv, sweepPoint = env.sweep_points[sweepPointIndex] ?? env.sweep_points[0];
  const sections = SECTIONS
    .map(([id, link, title, build]) => ({ id: `${env.name}-${id}`, link, title, body: build(env, sweepPoint) }))
    .filter(section => section.body);
  setChildren(main, sections.map(({ id, title, body }) =>
    html("section", { id }, html("h2", {}, title, " ", html("small", {}, env.name)), body)));
  setChildren(nav.querySelector(".sections"),
    sections.map(({ id, link }) => html("a", { href: `#${id}` }, link)), html("a", { href: "#settings" }, "Settings"));
  drawCharts(main);
  drawnWidth = main.clientWidth;
}

function selectSweepPoint(index) {
  sweepPointIndex = index;
  renderSections();
}

function navigateToFragment() {
  const id = location.hash.slice(1);
  // A task's name may contain "-", so compare whole ids instead of prefixes.
  const findEnv = name => ENVIRONMENTS.find(env => env.name === name);
  const env = findEnv(id) ?? findEnv(id.slice(0, id.lastIndexOf("-"))) ?? currentEnv ?? ENVIRONMENTS[0];
  if (env === currentEnv) return;
  currentEnv = env;
  const hadFocus = nav.contains(document.activeElement);
  setChildren(nav,
    html("div", { class: "environments" },
      ENVIRONMENTS.map(({ name }) => html("a", { href: `#${name}`, "aria-current": name === env.name ? "page" : null }, name))),
    env.parameters.length > 0 &&
      createMenu("Sweep point", env.sweep_points.map(point => point.label), selectSweepPoint, sweepPointIndex),
    html("div", { class: "sections" }));
  renderSections();
  if (hadFocus) nav.querySelector("[aria-current]").focus({ preventScroll: true });
  document.getElementById(id)?.scrollIntoView();
}

addEventListener("hashchange", navigateToFragment);
addEventListener("resize", () => {
  if (main.clientWidth !== drawnWidth) drawCharts(main);
  drawnWidth = main.clientWidth;
});
navigateToFragment();
