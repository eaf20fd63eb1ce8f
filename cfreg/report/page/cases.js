// One method: what it is, and its worst, typical, best and least steady images, before and after a perturbation.

const TILE_TITLES = {
  none: ["input", "counterfactual"],
  input: ["perturbed input", "its counterfactual"],
  counterfactual: ["input", "perturbed counterfactual"],
};

// What the perturbation did to this case, over all its draws.
const viewFigure = (view, number) => `${view.metric} ${view.figures[number]}`;

function sceneRow(task, view, scene, number) {
  const [input, answer] = TILE_TITLES[view.site];
  const tiles = [inputTile(task, scene, input), answerTile(task, scene, answer), differenceTile(task, scene)];
  const about = view.label && [view.about, `For this image, over all draws: ${viewFigure(view, number)}.`];
  return element(
    "div",
    { className: "scene" },
    element("h4", {}, view.label ? `After ${view.label}` : "Unperturbed"),
    element("div", { className: "tiles" }, ...tiles),
    about && element("p", { className: "quiet" }, about.filter(Boolean).join(". ")),
  );
}

function caseParts(task, name, shown, viewLabel, bySteadiness) {
  const method = task.methods[name];
  const number = method.cases.indexOf(shown);
  const about = [
    bySteadiness
      ? `This is in place ${shown.steadyPlace} of ${method.steadyOrdered} valid counterfactuals, from the least steady.`
      : `This image is in place ${shown.place} of ${method.ordered} by ${task.orderedBy}, counted from the worst.`,
    method.chosen && method.cases.length < method.ordered && "The page holds only a few cases of each kind.",
    !method.chosen && "This run kept only its first few images, so the very worst may be missing.",
  ];
  const figures = shown.figures.map(([label, value]) =>
    element("div", {}, element("dt", {}, label), element("dd", {}, value)),
  );
  const scenes = method.views.map(
    (view, place) => ["", viewLabel].includes(view.label) && sceneRow(task, view, shown.scenes[place], number),
  );
  return [
    element("h3", {}, `${name} on ${task.names[task.images.indexOf(shown.image)]}`),
    element("p", { className: "quiet" }, about.filter(Boolean).join(" ")),
    element("dl", { className: "figures" }, ...figures),
    element("div", { className: "scenes" }, ...scenes),
  ];
}

// With cues: one image under every classifier, and the method's change beside the true one.
function besideTruths(name) {
  const tasks = Object.entries(data.tasks).filter(([, task]) => task.truth && Object.hasOwn(task.methods, name));
  return tasks.map(([cue, task]) => {
    const [scene] = task.methods[name].shared;
    const changes = [differenceTile(task, scene, "its change"), differenceTile(task, task.truth, "true change")];
    const tiles = element("div", { className: "tiles" }, answerTile(task, scene, "counterfactual"), ...changes);
    return element("div", {}, element("h4", {}, `The classifier reads only: ${cue.replace("-and-", " and ")}`), tiles);
  });
}

function drawCase(controls, task, name, state) {
  const method = task.methods[name];
  const unsteady = method.cases.filter((one) => one.steadyPlace).sort((a, b) => a.steadyPlace - b.steadyPlace);
  const bySteadiness = state.order === "steadiness" && unsteady.length > 0;
  const cases = bySteadiness ? unsteady : method.cases;
  const typical = method.cases.find((one) => one.group === "typical");
  const shown = cases.find((one) => `${one.image}` === state.image) ?? (bySteadiness ? cases[0] : typical ?? cases[0]);

  function lead(button, to, order) {
    button.disabled = !to;
    button.onclick = () => go("case", { image: to.image, order });
  }
  for (const button of controls.group) {
    const find = button.value === "best" ? "findLast" : "find";
    lead(button, method.cases[find]((one) => one.group === button.value), "");
    button.setAttribute("aria-pressed", !bySteadiness && button.value === shown.group);
  }
  lead(controls.unsteady, unsteady[0], "steadiness");
  controls.unsteady.setAttribute("aria-pressed", bySteadiness);
  lead(controls.previous, cases[cases.indexOf(shown) - 1], bySteadiness ? "steadiness" : "");
  lead(controls.next, cases[cases.indexOf(shown) + 1], bySteadiness ? "steadiness" : "");

  const labels = method.views.slice(1).map((view) => view.label);
  const viewLabel = offer(controls.view, [...labels].sort(), state.view, labels[0]);
  // The list then shows at a glance which perturbation broke this case.
  for (const option of controls.view.options) {
    const view = method.views.find(({ label }) => label === option.value);
    option.text = `${view.label}: ${viewFigure(view, method.cases.indexOf(shown))}`;
  }
  document.getElementById("shown").replaceChildren(...caseParts(task, name, shown, viewLabel, bySteadiness));
  drawSheet(task, method);
}

sections.push((state) => {
  const names = [...new Set(Object.values(data.leaderboards).flatMap((one) => one.methods))];
  const tasksOf = (name) => Object.keys(data.tasks).filter((task) => Object.hasOwn(data.tasks[task].methods, name));
  const picker = document.querySelector("#cases [name=method]");
  const name = offerMethods(picker, names, state.method, names.find((one) => tasksOf(one).length));
  for (const [own, card] of rowCards) card.hidden = own !== name;
  const unknown = document.getElementById("unknown");
  unknown.hidden = [undefined, name].includes(state.method);
  unknown.textContent = `This page has no row “${state.method}”, so it shows ${name}.`;

  const tasks = tasksOf(name);
  document.getElementById("no-pictures").hidden = tasks.length > 0;
  const pictures = document.getElementById("pictures");
  pictures.hidden = tasks.length === 0;
  if (tasks.length === 0) return;
  // The pictures stand right below the row's summary, so that a link to the row lands on them.
  const card = rowCards.get(name);
  if (pictures.parentElement !== card) card.querySelector("p").after(pictures);
  const controls = document.querySelector("#case form").elements;
  document.getElementById("truths").replaceChildren(...besideTruths(name));
  drawCase(controls, data.tasks[offer(controls.task, tasks, state.task)], name, state);
});
