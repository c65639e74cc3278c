// The replay section, and the playback of one episode.

const SPEEDS = [0.5, 1, 2, 4, 8];

function buildReplaySection(env) {
  const { replays, replay_failures: failures } = env;
  const notice = failures.length > 0 && html("div", { class: "notice" }, html("ul", {}, failures.map(({ agent, cause }) =>
    html("li", {}, "A replay of ", html("code", {}, agent), " failed, and is omitted. Its scores are unaffected. ", html("samp", {}, cause)))));
  if (!replays.length) return notice;
  const labels = replays.map(({ agent, user, episode, criterion }) => `${agent} with ${user}: ${criterion} episode (${episode})`);
  const [menu, container] = createSwitcher("Episode", labels, index => createPlayer(replays[index]));
  return [
    createNote("The median episodes, by return, of an agent's best and worst users, and its worst episode overall. ",
      env.parameters.length > 0 && `They are run at ${env.sweep_points[0].label}.`),
    notice, createControls(menu), container,
  ];
}

function createPlayer({ scene, returns, scored_return: scoredReturn, finished }) {
  const lastStep = returns.length - 1, views = new Map();
  let step = 0, speed = 1, timer;
  const slider = html("input", { type: "range", min: 0, max: lastStep, value: 0, "aria-label": "Step", oninput: () => seekStep(Number(slider.value)) });
  const button = html("button", { class: "play", onclick: () => (timer ? pause() : play()) }, "Play");
  const readout = html("p", { class: "readout" });

  function showStep(nextStep) {
    slider.value = step = nextStep;
    views.forEach(view => view.showStep(step));
    setChildren(readout, [...describeStep(scene, step, lastStep), `return so far ${formatNumber(returns[step])}`].join(" · "));
  }
  function seekStep(nextStep) {
    pause();
    showStep(nextStep);
  }
  function pause() {
    timer = clearTimeout(timer);
    button.textContent = "Play";
  }
  function play() {
    if (step === lastStep) showStep(0);
    button.textContent = "Pause";
    timer = setTimeout(() => {
      showStep(Math.min(step + 1, lastStep));
      (step < lastStep && button.isConnected ? play : pause)();
    }, 1000 * (scene.step_s ?? DEFAULT_STEP_S) / speed);
  }
  const createViewChart = createView => createChart(width => {
    views.set(createView, createView(width));
    showStep(step);
    return views.get(createView).element;
  });

  const differsFromScore = Math.abs(returns[lastStep] - parseNumber(scoredReturn)) > 0.05;
  return [
    html("p", { class: "outcome" }, "Return ", html("strong", {}, formatNumber(returns[lastStep])), ` in ${lastStep} steps`, finished ? "." : ", unfinished.",
      differsFromScore && ` The benchmark scored ${formatNumber(parseNumber(scoredReturn))}: rounding, or an agent's unseeded randomness, can make a replay diverge.`),
    createControls(button, slider, createMenu("Speed", SPEEDS.map(factor => `${factor}×`), index => (speed = SPEEDS[index]), SPEEDS.indexOf(speed))),
    readout,
    html("div", { class: "views" },
      scene.path_m.length > 0 && createViewChart(width => createSceneView(scene, width)),
      createViewChart(width => createTimeline(scene, returns, width, seekStep))),
    createReplayLegend(scene),
  ];
}

function describeStep(scene, step, lastStep) {
  const { intentions, subjects } = scene, parts = [`Step ${step} of ${lastStep}`];
  if (scene.step_s) parts.push(`${formatNumber(step * scene.step_s)} s`);
  if (scene.commands[step]) parts.push(`command: ${scene.commands[step]}`);
  if (subjects.length === 1) {
    const belief = subjects[0].belief_percent?.[step], intent = subjects[0].intent[step];
    if (intent >= 0) parts.push(`true: ${intentions[intent] ?? intent}`);
    if (belief) parts.push(`most probable: ${intentions[findMode(belief)]} (${Math.max(...belief)}%)`);
  }
  return parts;
}

function createReplayLegend(scene) {
  const createEntry = (text, mark) => html("span", {}, svg("svg", { width: 18, height: 14 }, mark), text);
  const drawDisc = className => svg("circle", { class: className, cx: 9, cy: 7, r: 5 });
  const drawShape = (className, d = "M1 7H17") => svg("path", { class: className, d });
  const hasBelief = scene.subjects.some(subject => subject.belief_percent), hasObjects = hasObjectSubjects(scene);
  const square = "M3 2h12v10H3z";
  return [
    html("div", { class: "legend" },
      hasObjects
        ? scene.intentions.map((name, index) => createEntry(name, drawDisc(`intent-fill ${getIntentionClass(index)}`)))
        : [scene.goals_m.length ? createEntry("true goal", drawDisc("true-goal")) : createEntry("true intention", drawShape("true-intent", square)),
          hasBelief && createEntry("belief", drawShape("belief-cell", square))],
      createEntry("true change", drawShape("change", "M9 12l-4.5 -9h9z")),
      hasBelief && createEntry("alarm", drawShape("alarm", "M8 1h2v12H8z")),
      scene.path_m.length > 0 && createEntry("path", drawShape("path recent")),
      scene.route_m.length > 0 && createEntry("intended route", drawShape("route")),
      Object.keys(scene.forces).map(source => createEntry(`${source}'s force`, drawShape(`force ${source}`))),
      scene.contact_steps.length > 0 && createEntry("collision", drawDisc("contact"))),
    createNote(hasObjects
      ? ["The user has an intention toward each sensed object. The true one is the ring in the scene, and the top strip of the object's row. ",
        hasBelief && "The most probable one is the dot in the ring, and the belief is stacked under the strip."]
      : hasBelief && "The belief is drawn in proportion to the square root of each probability."),
  ];
}
