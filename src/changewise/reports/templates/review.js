const $ = (id) => document.getElementById(id);
const DONE = { accept: "Accepted", edit: "Edited", reject: "Rejected" };
let state, index, editing = false;
// Keys are ignored until a text's images are on show, so nothing is passed unseen.
let busy = false;

async function call(path, body) {
  const options = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(path, options).catch(() => {
    throw new Error("The command has stopped, so that was not saved. Start it again.");
  });
  const content = await response.json();
  if (!response.ok) throw new Error(content.error);
  return content;
}

function panel(name, uri, [height, width], box) {
  const [figure, frame, caption] = ["figure", "div", "figcaption"].map((tag) => document.createElement(tag));
  frame.append(Object.assign(new Image(), { src: uri, alt: name }));
  if (box) {
    const { style } = frame.appendChild(document.createElement("i"));
    [style.top, style.left, style.height, style.width] = box.map((n, i) => `${(100 * n) / (i % 2 ? width : height)}%`);
  }
  caption.textContent = name;
  figure.append(frame, caption);
  return figure;
}

function draw() {
  const { items, review } = state, item = items[index];
  const decided = items.filter((each) => each.action).length, complete = decided === items.length;
  Object.assign($("progress"), { max: items.length, value: decided });
  $("count").textContent = `${decided} of ${items.length} decided and saved.`;
  // Shown only at the end: a running figure would give each verdict of the judge away.
  $("agreement").textContent = complete && review.judged
    ? `The judge agrees with you on ${Math.round(100 * review.agreement)}% of ${review.judged}.` : "";
  $("position").textContent = `${index + 1} / ${items.length}`;
  $("about").textContent = `${item.pair} · ${item.kind}`;
  $("verdict").textContent = DONE[item.action] ?? "";
  $("verdict").className = `verdict ${item.action === "reject" ? "wrong" : "right"}`;
  $("label").textContent = item.answer === null ? "Caption" : "Question";
  $("reply").hidden = item.answer === null;
  for (const name of ["text", "answer"]) {
    const value = item[name] ?? "";
    // Without CSS field-sizing, a browser would hide the end of a text that is then accepted.
    Object.assign($(name), { value, rows: 2 + Math.floor(value.length / 80) });
  }
  say(complete ? "Every text in the sample is decided. Press Q to finish." : "");
}

async function show(wanted) {
  index = Math.min(Math.max(wanted, 0), state.items.length - 1);
  let panels = [];
  try {
    const { images, size } = await call(`pictures/${index}`);
    panels = Object.entries(images).map(([name, uri]) => panel(name, uri, size, state.items[index].box));
  } finally {
    $("pictures").replaceChildren(...panels);
    draw();
  }
}

async function decide(action) {
  if (!$("pictures").children.length) throw new Error("The images did not load, so this text cannot be decided.");
  const saved = await call(`decisions/${index}`, { action, text: $("text").value, answer: $("answer").value });
  [state.items[index], state.review] = [saved.item, saved.review];
  await show(index + 1);
}

async function saveEdit() {
  // At once, so that an E which is typed during the wait begins the next edit.
  edit(false);
  await decide("edit").catch((error) => {
    startEditing();
    throw error;
  });
}

async function undo() {
  if (!state.items[index].action) throw new Error("This text has no decision. Go back to the one to undo.");
  ({ item: state.items[index], review: state.review } = await call(`decisions/${index}`, { action: "undo" }));
  draw();
}

async function finish() {
  say("Writing the dataset…");
  await call("finish", {});
  $("item").hidden = true;
  say("Finished. The dataset has your decisions, and you can close this page.");
}

function edit(on) {
  $("browsing").hidden = editing = on;
  $("editing").hidden = !on;
  if (!on) document.activeElement.blur();
}

function cancel() {
  edit(false);
  draw();
}

function say(text, isError = false) {
  Object.assign($("message"), { textContent: text, className: isError ? "wrong" : "" });
}

function startEditing() {
  $("text").focus();
}

function setBusy(on) {
  $("item").ariaBusy = $("text").readOnly = $("answer").readOnly = busy = on;
}

function actionFor(key) {
  if ($("item").hidden) return undefined;
  if (editing) return { enter: saveEdit, escape: cancel }[key];
  return {
    a: () => decide("accept"), r: () => decide("reject"), e: startEditing, u: undo, q: finish,
    arrowleft: () => show(index - 1), arrowright: () => show(index + 1),
  }[key];
}

async function perform(action) {
  // Were this key ignored, the letters typed next would be taken for decisions.
  if (action === startEditing) return action();
  if (busy || !action) return;
  setBusy(true);
  try {
    await action();
  } catch (error) {
    say(error.message, true);
  }
  setBusy(false);
}

// However the cursor gets into a box, letters are text from then on.
$("form").addEventListener("focusin", () => edit(true));
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.matches("button")) return;
  const action = actionFor(event.key.toLowerCase());
  if (!action || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  event.preventDefault();
  // A key that is held down must not pass one text after another.
  if (!event.repeat) perform(action);
});
for (const button of document.querySelectorAll("button")) {
  button.addEventListener("click", (event) => {
    button.blur();
    // The second half of a double click would land on the next text, or on another button.
    if (event.detail > 1 && !button.dataset.key.startsWith("arrow")) return;
    perform(actionFor(button.dataset.key));
  });
}
perform(async () => {
  state = await call("state");
  await show(state.items.findIndex((item) => !item.action));
});
