// The panel of sliders. `uqcore/report/sliders.py` writes its data.

const SWEEP = 25; // points on the curve of a number against an input
const PLOT = { width: 320, height: 170, right: 312, top: 8, bottom: 132 };
const NEAR = 0.02; // of a range: the runs stop about so far short of an input's own ends
const LETTER = 7.7; // the width of a digit in a plot

function element(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function shape(parent, tag, attributes, text = "") {
  const made = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

// As `number` in `uqcore/wording.py`: three significant digits, or as many as show `error` to two.
function spelled(value, error = 0) {
  const decade = (v) => Math.floor(Math.log10(Math.abs(v)));
  const digits = value && error > 0 ? Math.min(Math.max(3, decade(value) - decade(error) + 2), 15) : 3;
  const rounded = Number(value.toPrecision(digits));
  const isPlain = rounded === 0 || (Math.abs(rounded) >= 1e-4 && Math.abs(rounded) < 1e9);
  return isPlain ? rounded.toLocaleString("en-US", { maximumSignificantDigits: 15 }) : rounded.toExponential().replace("e+", "e");
}

const shareOf = ({ low, high, log }, value) =>
  (log ? Math.log(value / low) / Math.log(high / low) : (value - low) / (high - low)) || 0;

// The power of ten by which an input steps near `value`: 200 to 2,000 steps span its range.
function stepOf({ low, high, log, whole }, value) {
  const span = log && value > 0 ? value : high - low || Math.abs(low) || 1;
  return whole ? 1 : Number(`1e${Math.floor(Math.log10(span / 200))}`);
}

const multiple = (value, step, round = Math.round) => Number((round(value / step) * step).toPrecision(15));

// Rounds to a step, and inwards at the ends of the runs' range.
function valueAt(input, share) {
  const { low, high, log } = input;
  const value = log ? low * (high / low) ** share : low + (high - low) * share;
  const step = stepOf(input, value);
  const nearest = multiple(value, step);
  if (low === high) return low;
  if (nearest >= low && nearest <= high) return nearest;
  return multiple(value, step, nearest < low ? Math.ceil : Math.floor);
}

// Adds one input's controls, which keep `input.value` and then call `moved`.
// Returns a way to set them, to a design that was picked or else to their start.
function addControl(parent, input, moved) {
  const row = element(parent, "label");
  element(row, "span", { textContent: input.label });
  if (input.levels) {
    const menu = element(row, "select", { oninput: () => (input.value = Number(menu.value)) });
    for (const [value, textContent] of input.levels) element(menu, "option", { value, textContent });
    const isListed = input.levels.some(([value]) => value === input.answer);
    return (picked) => (menu.value = input.value = picked ?? (isListed ? input.answer : input.middle));
  }
  const box = element(row, "input", { type: "number" });
  const slider = element(row, "input", { type: "range", min: 0, max: 1, step: 0.005, ariaLabel: input.label });
  if (input.whole && !input.log && input.high > input.low) slider.step = 1 / (input.high - input.low);
  function set(value, source, shown = value) {
    input.value = value;
    if (source !== box) box.value = shown;
    if (source !== slider) slider.value = shareOf(input, value);
    box.step = stepOf(input, value);
    slider.setAttribute("aria-valuetext", `${shown} ${input.unit}`.trim());
    if (source) moved(input);
  }
  const whole = (value) => (input.whole ? Math.round(value) : value);
  slider.oninput = () => set(valueAt(input, slider.valueAsNumber), slider);
  box.oninput = () => Number.isFinite(box.valueAsNumber) && set(whole(box.valueAsNumber), box);
  box.onchange = () => box.valueAsNumber === input.value || (box.value = Number(input.value.toPrecision(6)));
  return (picked) => {
    if (picked !== undefined) return set(picked, null, Number(picked.toPrecision(6)));
    if (input.answer === null) return set(valueAt(input, shareOf(input, input.middle)));
    const answer = whole(input.answer);
    set(answer, null, multiple(answer, stepOf(input, answer) / 10));
  };
}

function ticksBetween(low, high) {
  const step = 10 ** Math.floor(Math.log10((high - low) / 2));
  const gap = [1, 2, 5, 10].map((k) => k * step).find((size) => (high - low) / size <= 5);
  if (!gap) return [{ y: low, text: spelled(low) }];
  const first = Math.ceil(low / gap);
  const values = Array.from({ length: Math.floor(high / gap) - first + 1 }, (_, k) => (first + k) * gap);
  return values.map((y) => ({ y, text: spelled(y, gap) }));
}

// Spells a mean with its band, down to a ten-thousandth of `scale`.
function spelledWithBand({ mean, low, high }, scale) {
  if (!Number.isFinite(mean + low + high)) return "no value";
  const error = Math.max(high - low, scale / 1000);
  const [middle, from, to] = [mean, low, high].map((value) => spelled(value, error));
  if (from !== to) return `${middle} (${from} to ${to})`;
  return error ? `${middle} (± under ${spelled(10 ** (Math.floor(Math.log10(error)) - 1))})` : middle;
}

// Draws a mean and its band over `course.at`, which run from 0 to 1, with a dot at `mark`.
// Each of `levels` is a line across it, and each of `course.readings` a small dot.
function drawCurve(svg, course, curve, [least, most], mark, levels) {
  svg.replaceChildren();
  const known = course.at.map((_, k) => k).filter((k) => Number.isFinite(curve.low[k] + curve.high[k]));
  const low = Math.min(least, ...known.map((k) => curve.low[k]));
  const high = Math.max(most, ...known.map((k) => curve.high[k]));
  const ticks = ticksBetween(low, high);
  const left = 10 + LETTER * Math.max(...ticks.map(({ text }) => text.length));
  const across = (share) => left + (PLOT.right - left) * share;
  const up = (y) => PLOT.bottom - (PLOT.bottom - PLOT.top) * (high > low ? (y - low) / (high - low) : 0.5);
  for (const { y, text } of ticks) {
    shape(svg, "path", { class: "rule", d: `M${left},${up(y)}H${PLOT.right}` });
    shape(svg, "text", { x: left - 5, y: up(y) + 4, "text-anchor": "end" }, text);
  }
  const pieces = []; // between the cells that have no value
  for (const k of known) {
    if (pieces.at(-1)?.at(-1) === k - 1) pieces.at(-1).push(k);
    else pieces.push([k]);
  }
  for (const piece of pieces) {
    const path = (values) => piece.map((k) => `${across(course.at[k])},${up(values[k])}`);
    shape(svg, "polygon", { class: "band", points: [...path(curve.low), ...path(curve.high).reverse()].join(" ") });
    shape(svg, "polyline", { class: "mean", points: path(curve.mean).join(" ") });
  }
  for (const { y, text } of levels.filter(({ y }) => y >= low && y <= high)) {
    shape(svg, "path", { class: "level", d: `M${left},${up(y)}H${PLOT.right}` });
    shape(svg, "text", { x: left + 4, y: up(y) < 20 ? up(y) + 14 : up(y) - 4 }, text);
  }
  for (const [x, y] of course.readings.filter(([, y]) => y >= low && y <= high)) {
    shape(svg, "circle", { class: "reading", cx: across(x), cy: up(y), r: 1.8 });
  }
  if (Number.isFinite(mark.y) && mark.x >= -NEAR && mark.x <= 1 + NEAR) {
    shape(svg, "circle", { cx: across(mark.x), cy: up(mark.y), r: 4 });
  }
  shape(svg, "text", { x: left, y: PLOT.bottom + 17 }, course.ends[0]);
  shape(svg, "text", { x: PLOT.right, y: PLOT.bottom + 17, "text-anchor": "end" }, course.ends[1]);
  shape(svg, "text", { x: across(0.5), y: PLOT.height - 4, "text-anchor": "middle" }, course.label);
}

// Says whether this browser gets what the emulator itself gave at a few points.
function agrees(predict, output) {
  const [x, means, variances] = output.probes.map(unpacked);
  const found = predict(x);
  const spread = Math.max(...output.most) - Math.min(...output.least);
  return means.data.every((mean, k) => {
    const sd = Math.sqrt(variances.data[k]);
    const gap = Math.max(Math.abs(found.mean.data[k] - mean), Math.abs(Math.sqrt(found.variance.data[k]) - sd));
    return Number.isNaN(mean) || gap <= 0.02 * sd + 1e-4 * spread + 1e-12 * Math.abs(mean);
  });
}

// Adds one output's number and curve, and returns the function that brings them up to date.
function addOutput(parent, output, inputs) {
  const card = element(parent, "div", { className: "card" });
  const heading = element(card, "p");
  element(heading, "b", { textContent: `${output.label} ` });
  if (output.verdict !== "valid") {
    element(heading, "span", { className: "badge", textContent: `emulator ${output.verdict}` });
  }
  const predict = compiled(output.program);
  if (!agrees(predict, output)) {
    element(card, "p", { textContent: "This browser does not reproduce the emulator, so it is not shown." });
    return () => {};
  }
  const menu = element(card, "select", { hidden: output.curves.length < 2, ariaLabel: output.label });
  output.curves.forEach((textContent, value) => element(menu, "option", { value, textContent }));
  const reading = element(card, "output");
  const svg = shape(card, "svg", { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", "aria-label": output.label });
  const { along } = output;
  const place = along && element(card, "input", { type: "range", max: along.at.length - 1, ariaLabel: along.label });
  if (along) place.value = place.max;
  const warning = element(card, "p", { className: "warning", textContent: "Outside the runs: this is an extrapolation." });

  function update(swept) {
    const [point, chosen] = [inputs.map((input) => input.value), Number(menu.value)];
    const sweep = along || !swept ? [] : Array.from({ length: SWEEP }, (_, k) => valueAt(swept, k / (SWEEP - 1)));
    const rows = [point, ...sweep.map((value) => point.map((own, j) => (inputs[j] === swept ? value : own)))];
    const found = predict(matrix(rows.length, point.length, Float64Array.from(rows.flat())));
    const each = (f) => ({ mean: f(found.mean), low: f(found.low), high: f(found.high) });
    const first = chosen * (along ? along.at.length : 1);
    const at = along ? place.valueAsNumber : 0;
    const { mean, low, high } = each((values) => values.data[first + at]);
    const range = [output.least[chosen], output.most[chosen]];
    const words = spelledWithBand({ mean, low, high }, Math.min(range[1] - range[0], Math.abs(mean)));
    reading.value = along ? `${words} at ${along.label} = ${along.texts[at]}` : words;
    warning.hidden = !found.outside.data[0] && inputs.every((i) => Math.abs(shareOf(i, i.value) - 0.5) <= 0.5 + NEAR);
    const observed = output.observed[chosen];
    const levels = output.limits.map((y) => ({ y, text: `limit ${spelled(y, Math.abs(y) / 1e4)}` }));
    if (along) {
      const share = (x) => shareOf({ low: along.at[0], high: along.at.at(-1) }, x);
      const [shares, readings] = [along.at.map(share), observed.map(([x, y]) => [share(x), y])];
      const label = readings.length ? `${along.label} (small dots are observed)` : along.label;
      const course = { label, at: shares, ends: [along.texts[0], along.texts.at(-1)], readings };
      const curve = each((values) => values.data.subarray(first, first + shares.length));
      drawCurve(svg, course, curve, range, { x: shares[at], y: mean }, levels);
    } else if (swept) {
      const ends = [swept.low, swept.high].map((end) => spelled(end, (swept.log ? end : swept.high - swept.low) / 10));
      const course = { label: swept.label, at: sweep.map((x) => shareOf(swept, x)), ends, readings: [] };
      const seen = observed.reduce((sum, [, y]) => sum + y / observed.length, 0);
      if (observed.length) levels.push({ y: seen, text: `observed ${spelled(seen)}` });
      const curve = each((values) => sweep.map((_, k) => values.data[(k + 1) * values.width + first]));
      drawCurve(svg, course, curve, range, { x: shareOf(swept, swept.value), y: mean }, levels);
    } else svg.remove();
  }
  return update;
}

async function openSliders(panel) {
  const { inputs, outputs } = JSON.parse(panel.querySelector("script").textContent);
  const [controls, cards] = panel.querySelector(".sliders").children;
  const updates = [];
  const canSweep = (input) => !input.levels && input.high > input.low;
  let swept = inputs.find(canSweep);
  let frame = 0;
  function redraw() {
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(() => updates.forEach((update) => update(swept)));
  }
  const setters = inputs.map((input) => addControl(controls, input, (moved) => (swept = canSweep(moved) ? moved : swept)));
  function follow() {
    const picked = new Map(Object.entries(document.pickedInputs ?? {})); // by `choices.js`
    inputs.forEach(({ name }, k) => setters[k](picked.get(name)));
    redraw();
  }
  follow();
  element(controls, "button", { type: "button", textContent: "Reset", onclick: follow });
  document.addEventListener("picked", follow);
  panel.addEventListener("input", redraw);
  for (const output of outputs) {
    await new Promise((resume) => setTimeout(resume)); // so that the page answers meanwhile
    updates.push(addOutput(cards, output, inputs));
    updates.at(-1)(swept);
  }
}

// The panel takes some work to prepare, which waits until a reader comes near it.
for (const panel of document.querySelectorAll("#what-if:has(script)")) {
  const watcher = new IntersectionObserver(
    (entries) => {
      if (!entries.some((entry) => entry.isIntersecting)) return;
      watcher.disconnect();
      openSliders(panel);
    },
    { rootMargin: "600px" },
  );
  watcher.observe(panel);
}
