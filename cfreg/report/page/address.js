// The page's one state is in its address, as in #cases?task=binary&method=revise. So every view has a link, and Back
// works. A control only changes the address, and each section is drawn from it.

const sections = [];

function parse(hash) {
  const [[place] = [""], ...choices] = new URLSearchParams(hash.slice(1).replace("?", "&"));
  return { place, state: Object.fromEntries(choices) };
}

function draw() {
  const { place, state } = parse(location.hash);
  // A row goes by its short name too. A name that the page lacks stays, so that the page can say so.
  if (Object.hasOwn(data.labels, state.method)) state.method = data.labels[state.method];
  for (const section of sections) section(state);
  document.querySelector(".target")?.classList.remove("target");
  document.getElementById(place)?.classList.add("target");
  // A link to a row keeps the task when it is copied, or opened in another tab.
  for (const link of document.querySelectorAll("a[href^='#cases?method=']")) {
    const [row] = link.hash.split("&");
    link.setAttribute("href", state.task ? `${row}&${new URLSearchParams({ task: state.task })}` : row);
  }
}

// An empty value takes its choice out of the address.
function go(place, changes) {
  const choices = Object.entries({ ...parse(location.hash).state, ...changes }).filter(([, value]) => value !== "");
  const address = new URL(location.href);
  address.hash = choices.length ? `${place}?${new URLSearchParams(choices)}` : place;
  if (address.href !== location.href) history.pushState("visited", "", address);
  draw();
}

const placeOf = (control) => control.closest("section, div[id]").id;

function moveToPlace() {
  const place = document.querySelector(".target");
  if (!place) return;
  place.tabIndex = -1;
  place.focus({ preventScroll: true });
  place.scrollIntoView();
}

addEventListener("change", ({ target }) => go(placeOf(target), { [target.name]: target.value }));
addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const { place, state } = parse(link.hash);
  go(place, state);
  moveToPlace();
});

// After Back the browser restores the scroll position. It knows none for an address that was typed or followed.
function arrive() {
  draw();
  if (!history.state) moveToPlace();
  history.replaceState("visited", "");
}
addEventListener("popstate", arrive);
addEventListener("DOMContentLoaded", arrive);
