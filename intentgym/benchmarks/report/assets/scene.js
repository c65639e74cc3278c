// Draws a ReplayScene from above.

const RECENT_PATH_S = 4, ALARM_DURATION_S = 0.4, DEFAULT_STEP_S = 0.4, INTENTION_COLOUR_COUNT = 6;
// Fractions of the view's size, so that the marks suit a scene of any scale.
const BELIEF_BAR_LENGTH = 0.09, BELIEF_BAR_WIDTH = 0.029, MAX_FORCE_LENGTH = 0.22;

const findMode = belief => belief.indexOf(Math.max(...belief));
const getIntentionClass = index => `intention-${index % INTENTION_COLOUR_COUNT}`;
const translatePoint = ([x, y], [dx, dy], length) => [x + length * dx, y + length * dy];

function findNearestPoint([x0, y0, x1, y1, radius], [x, y]) {
  const dx = x1 - x0, dy = y1 - y0, fraction = clamp(((x - x0) * dx + (y - y0) * dy) / (dx * dx + dy * dy) || 0, 0, 1);
  const onSegment = [x0 + fraction * dx, y0 + fraction * dy], offset = [x - onSegment[0], y - onSegment[1]];
  const distance = Math.hypot(...offset);
  return translatePoint(onSegment, offset, distance && radius / distance);
}

/** Return each goal's unit direction from the goals' centroid, or upward for all if they lie on a horizontal line. */
function computeOutwardDirections(goals) {
  const centroid = [0, 1].map(axis => goals.reduce((sum, goal) => sum + goal[axis], 0) / goals.length);
  const isHorizontal = goals.every(goal => goal[1] === goals[0][1]);
  return goals.map(([x, y]) => {
    const dx = x - centroid[0], dy = y - centroid[1], distance = Math.hypot(dx, dy);
    return isHorizontal || distance < 1e-9 ? [0, 1] : [dx / distance, dy / distance];
  });
}

/** Return the scene's `element`, and `showStep(step)`. */
function createSceneView(scene, width) {
  const [[left, bottom], [right, top]] = scene.view_m, sizeM = Math.max(right - left, top - bottom);
  const pxPerM = Math.min(width / (right - left), 500 / (top - bottom)), height = Math.max(pxPerM * (top - bottom), 240);
  const centre = [(left + right) / 2, (bottom + top) / 2];
  const toPixels = ([x, y]) => [width / 2 + pxPerM * (x - centre[0]), height / 2 - pxPerM * (y - centre[1])];
  const drawLine = (points, className, attributes = {}) => svg("path", { class: className, d: formatPolyline(points.map(toPixels)), ...attributes });
  const drawDisc = (point, r, className) => svg("circle", { class: className, cx: toPixels(point)[0], cy: toPixels(point)[1], r });
  const drawLabel = (point, text) => svg("text", { class: "middle scene-label", x: toPixels(point)[0], y: toPixels(point)[1] + 4 }, text);
  const { path_m: path, goals_m: goals } = scene, stepS = scene.step_s ?? DEFAULT_STEP_S;
  const goalRadiusPx = Math.max(pxPerM * scene.goal_radius_m, 8), outwardDirections = computeOutwardDirections(goals);

  const drawGoalIntent = (subject, step) => goals.length > 0 && [
    goals[subject.intent[step]] && drawDisc(goals[subject.intent[step]], goalRadiusPx, "true-goal"),
    subject.belief_percent?.[step].map((percent, index) => {
      const start = translatePoint(goals[index], outwardDirections[index], (goalRadiusPx + 3) / pxPerM);
      // The square root keeps a belief that is spread over many goals visible.
      const end = translatePoint(start, outwardDirections[index], BELIEF_BAR_LENGTH * sizeM * Math.sqrt(percent / 100));
      return percent > 0 && drawLine([start, end], "belief-bar", { "stroke-width": BELIEF_BAR_WIDTH * sizeM * pxPerM });
    }),
  ];
  const drawObjectIntent = (subject, step) => {
    if (subject.intent[step] < 0) return null;
    const nearest = findNearestPoint(subject.outline_m, path[step]), belief = subject.belief_percent?.[step];
    return [drawLine([path[step], nearest], "ray"), drawDisc(nearest, 9, `intent-ring ${getIntentionClass(subject.intent[step])}`),
      belief && drawDisc(nearest, 5, `intent-fill ${getIntentionClass(findMode(belief))}`)];
  };
  const drawRobot = step => {
    const position = path[step], heading = scene.headings[step], radiusPx = Math.max(pxPerM * scene.radius_m, heading ? 8 : 4);
    const body = heading
      ? drawLine([[1.1, 0], [-0.7, 0.75], [-0.35, 0], [-0.7, -0.75]].map(([forward, lateral]) =>
        translatePoint(translatePoint(position, heading, forward * radiusPx / pxPerM), [-heading[1], heading[0]], lateral * radiusPx / pxPerM)), "robot")
      : drawDisc(position, radiusPx, "robot");
    // An alarm is drawn for several frames, because one is too short to see.
    const hasAlarm = scene.subjects.some(subject => subject.alarm_steps.some(start => start <= step && step - start < ALARM_DURATION_S / stepS));
    return [hasAlarm && drawDisc(position, radiusPx + 7, "alarm-ring"), body,
      Object.entries(scene.forces).map(([source, forces]) =>
        drawLine([position, translatePoint(position, forces[step], MAX_FORCE_LENGTH * sizeM)], `force ${source}`))];
  };
  const drawObjectLabel = ({ name, outline_m: [x0, y0, x1, y1, radius] }) => {
    // The label goes on the side away from the view's centre, where the path is least likely to be.
    const length = Math.hypot(x1 - x0, y1 - y0) || 1, marginM = 40 / pxPerM;
    const midpoint = [clamp((x0 + x1) / 2, left + marginM, right - marginM), clamp((y0 + y1) / 2, bottom + marginM, top - marginM)];
    const normal = [(y0 - y1) / length, radius ? 1 : (x1 - x0) / length];
    const side = Math.sign(normal[0] * (midpoint[0] - centre[0]) + normal[1] * (midpoint[1] - centre[1])) || 1;
    return drawLabel(translatePoint(midpoint, normal, side * (radius + 13 / pxPerM)), name.split(" ").at(-1));
  };

  const stepLayer = svg("g"), scaleBarM = computeLinearTicks(0, 200 / pxPerM, 5)[1];
  const element = createImage("The scene from above", width, height,
    scene.polygons_m.map(vertices => svg("polygon", { class: "obstacle", points: vertices.map(toPixels).join(" ") })),
    scene.obstacles_m.map(([x0, y0, x1, y1, radius]) =>
      (radius ? drawDisc([x0, y0], pxPerM * radius, "obstacle") : drawLine([[x0, y0], [x1, y1]], "segment"))),
    goals.map(goal => drawDisc(goal, goalRadiusPx, "goal")),
    drawLine(scene.route_m, "route"), stepLayer,
    goals.length <= 48 && goals.map((goal, index) => drawLabel(goal, String(index))),
    scene.subjects.filter(subject => subject.outline_m).map(drawObjectLabel),
    svg("path", { class: "scale-bar", d: `M8 ${height - 7}h${pxPerM * scaleBarM}` }),
    svg("text", { class: "scene-label", x: 13 + pxPerM * scaleBarM, y: height - 3 }, `${formatTick(scaleBarM)} m`));
  element.classList.add("scene");
  const showStep = step => setChildren(stepLayer,
    drawLine(path.slice(0, step + 1), "path"),
    scene.subjects.map(subject => (subject.outline_m ? drawObjectIntent : drawGoalIntent)(subject, step)),
    drawLine(path.slice(Math.max(step - Math.round(RECENT_PATH_S / stepS), 0), step + 1), "path recent"),
    scene.contact_steps.filter(contactStep => contactStep <= step).map(contactStep => drawDisc(path[contactStep], 5, "contact")),
    drawRobot(step));
  return { element, showStep };
}
