// The sections with the agents' scores. Each takes an environment and a sweep point, and is falsy if it has no data.

const AGENT_COLUMN = makeNameColumn("Agent", row => row.agent);
const makeCostAxis = env => ({ title: capitalize(env.cost_title), minLogRatio: 4 });
const isRanked = row => row.rank !== null;

function buildLeaderboardSection(env, { leaderboard: rows }) {
  if (!rows.length) return createNote("No agent in this run is ranked in this task. Its agents are scored only on their beliefs.");
  return [
    createNote(`Agents are ranked by their ${env.cost_title}, over all users. Lower is better. `,
      "The difference from the best agent is paired by episode. ",
      !rows.every(isRanked) && "The oracle is given the true intention, so it has no rank. Regret is an agent's cost minus the oracle's. ",
      rows.some(row => parseNumber(row.cost[0]) === Infinity) && "An agent that reaches no goal has an infinite cost. ",
      "Select a heading to sort."),
    createSortableTable("Leaderboard", [
      makeNumberColumn("Rank", row => row.rank, 0),
      AGENT_COLUMN,
      makeIntervalColumn("Cost", row => row.cost),
      makeBarColumn("From zero", rows, row => row.cost),
      makeIntervalColumn("Behind the best", row => row.behind),
      makeIntervalColumn("Regret", row => row.regret),
      makeNameColumn("Worst user", row => row.worst_user, false),
      makeIntervalColumn("Their cost", row => row.worst_cost),
      makeIntervalColumn(env.intervention_heading, row => row.imposed_percent),
      makeIntervalColumn("Finished %", row => row.finished_percent),
    ], rows),
  ];
}

const createMetricTable = ({ title, columns, rows }) => createSortableTable(title, [AGENT_COLUMN, ...makeMetricColumns(columns)], rows);
const createAllUsersNote = () => createNote("Over all users. summary.csv also has the values for each user.");

function buildCustomMetricSection(env, { tables }) {
  const table = tables.find(table => table.is_custom);
  return table && [createAllUsersNote(), createMetricTable(table)];
}

function buildMetricSection(env, { tables }) {
  return [createAllUsersNote(), tables.filter(table => !table.is_custom).map(table =>
    html("details", {}, html("summary", {}, capitalize(table.title)), createMetricTable(table)))];
}

function buildSweepSection(env, sweepPoint) {
  if (!env.parameters.length || !sweepPoint.leaderboard.length) return null;
  const series = env.sweep_points[0].leaderboard.map(({ agent }, index) =>
    ({ name: agent, colour: COLOURS[index % COLOURS.length], dash: DASHES[Math.floor(index / COLOURS.length) % DASHES.length] }));
  const charts = env.parameters.map((parameter, axis) => {
    const sweepPoints = env.sweep_points
      .filter(other => other.values.every((value, index) => index === axis || value === sweepPoint.values[index]))
      .sort((a, b) => a.values[axis] - b.values[axis]);
    const getPoints = ({ name }) => sweepPoints.map(({ values, label, leaderboard: rows }) => {
      const y = parseInterval(rows.find(row => row.agent === name)?.cost);
      return { x: values[axis], y, title: `${label}: ${formatInterval(y)}`, isMarked: true };
    });
    return createLineChart(series, getPoints, { x: { title: parameter, minLogRatio: 30 }, y: makeCostAxis(env) });
  });
  return [
    createNote("Every sweep point runs the same episodes. An agent that lacks the parameter has a flat line. ",
      charts.length > 1 && `Each chart varies one parameter from ${sweepPoint.label}.`),
    createChartsWithLegend(series, charts),
  ];
}

function buildUserSection(env, { users, leaderboard: rows }) {
  if (!rows.length) return null;
  const columns = users.map((user, index) => {
    const column = makeIntervalColumn(user, row => row.by_user[index]);
    const minimum = Math.min(...rows.filter(isRanked).map(column.getKey).filter(Number.isFinite));
    // This is cost / minimum for positive costs, and is also monotone if the rewards are positive.
    const getRatio = row => 1 + (column.getKey(row) - minimum) / Math.abs(minimum);
    return { ...column, getShadePercent: row => Math.round(20 * clamp(Math.log2(getRatio(row)) || 0, 0, 2)) };
  });
  return [
    createNote(`The ${env.cost_title}, with each simulated user. A darker cell is further behind that user's best agent.`),
    createSortableTable("Cost by user", [AGENT_COLUMN, ...columns], rows),
  ];
}

function buildAgencySection(env, { leaderboard: rows }) {
  const allPoints = rows.map(row =>
    ({ name: row.agent, x: parseInterval(row.imposed_percent), y: parseInterval(row.cost), isRanked: isRanked(row) }));
  const points = allPoints.filter(point => Number.isFinite(point.x[0] + point.y[0]));
  if (!points.length) return null;
  const paretoFront = [];
  for (const point of points.filter(point => point.isRanked).sort((a, b) => a.x[0] - b.x[0] || a.y[0] - b.y[0])) {
    if (!paretoFront.length || point.y[0] < paretoFront.at(-1).y[0]) paretoFront.push(point);
  }
  for (const point of points) point.className = paretoFront.includes(point) ? "best" : point.isRanked ? "" : "reference";
  const omittedNames = allPoints.filter(point => !points.includes(point)).map(point => point.name);
  const xAxis = { title: `${env.intervention_heading} of steps`, including: [0, 1] };
  return [
    createNote(`${env.intervention_heading} is the share of steps on which ${env.intervention_description}. `,
      "The lower left is best. The dashed line is the Pareto front. ",
      omittedNames.length > 0 && `Not drawn, because their cost is not finite: ${omittedNames.join(", ")}.`),
    createScatterChart(points, { x: xAxis, y: makeCostAxis(env) }, paretoFront),
  ];
}

function buildPairSection(env, { leaderboard: rows }) {
  if (rows.length < 2) return null;
  const buildTable = referenceIndex => {
    const others = rows.toSpliced(referenceIndex, 1), getCell = row => row.differences[referenceIndex];
    const getVerdict = row => {
      const [value, low, high] = parseInterval(getCell(row));
      return high < 0 || value === -Infinity ? "better" : low > 0 || value === Infinity ? "worse" : "unclear";
    };
    return createSortableTable("Paired differences", [
      AGENT_COLUMN,
      makeIntervalColumn("Difference", getCell, 2),
      makeNameColumn("Verdict", getVerdict, false),
      makeBarColumn("Difference from zero", others, getCell, getVerdict),
    ], others);
  };
  const [menu, container] = createSwitcher("Against", rows.map(row => row.agent), buildTable, rows.findIndex(isRanked));
  return [
    createNote(`The ${env.cost_title}, minus that of the selected agent, on the same episodes. `,
      "A verdict needs an interval that excludes zero. The intervals are not corrected for multiple comparisons."),
    createControls(menu), container,
  ];
}

function buildSeedSection(env, { seeds: rows }) {
  return rows.length > 0 && [
    createNote(`The ${env.cost_title}, over policies that differ only in their training seed. The interval is Student's, over the seeds.`),
    createSortableTable("Training seeds", [
      makeNameColumn("Training", row => row.training),
      makeNumberColumn("Seeds", row => row.seeds, 0),
      makeIntervalColumn("Mean cost", row => row.cost),
      makeNumberColumn("SD", row => row.sd, 2),
      makeNumberColumn("Best", row => row.best),
      makeNumberColumn("Worst", row => row.worst),
      makeBarColumn("From best to worst", rows, row => [row.cost[0], row.best, row.worst]),
    ], rows),
  ];
}
