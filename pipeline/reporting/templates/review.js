const MARK_KEYS = ["t", "f", "u"];
const findElement = (selector) => document.querySelector(selector);
const cards = [...document.querySelectorAll(".card")];
const video = findElement("video");
const token = findElement("meta[name=token]").content;
let current = null;
let hasBoxes = true;
let loadTimer = null;
let isLeaving = false;
let pendingActions = Promise.resolve();
const queue = []; // actions that have not started

const addToken = (path, query = {}) => `${path}?${new URLSearchParams({ ...query, token })}`;
const getEventUrl = (card, part, query) => addToken(`/events/${card.id}/${part}`, query);
const getClipUrl = (card) => getEventUrl(card, "clip.mp4", { boxes: hasBoxes });
const getAdjacentCard = (step) => cards[cards.indexOf(current) + step];

function showDetails() {
  findElement("aside").dataset.verdict = current.dataset.verdict;
  const parts = current.querySelectorAll(".facts, .curve");
  findElement("#held-marks").textContent = current.querySelector(".marks-note").textContent;
  findElement("#chosen").replaceChildren(...[...parts].map((part) => part.cloneNode(true)));
}

function selectCard(card) {
  current?.removeAttribute("aria-current");
  current = card;
  card.setAttribute("aria-current", "true");
  showDetails();
  findElement("#mark-notice").textContent = "";
  findElement("#notice").textContent = "Cutting the clip…";
  video.poster = getEventUrl(card, "thumbnail.jpg");
  video.removeAttribute("src");
  video.load();
  clearTimeout(loadTimer); // no clip is cut for an event that is skipped
  loadTimer = setTimeout(() => (video.src = getClipUrl(card)), 150);
}

// Keys pressed while the next page loads must not mark this one's last event again.
function navigateTo(url) {
  isLeaving = true;
  location.href = url;
}

function moveSelection(step) {
  if (getAdjacentCard(step)) {
    selectCard(getAdjacentCard(step));
    current.scrollIntoView({ block: "nearest" });
  } else {
    const link = findElement(step > 0 ? "a[rel=next]" : "a[rel=prev]");
    if (link) navigateTo(link.href + (step > 0 ? "" : "#last"));
  }
}

// The selection advances only if the mark is stored and replaced no other, so that neither a
// failure nor an overwrite is overlooked. Input typed ahead for later events is then dropped.
async function saveVerdict(verdict) {
  let result;
  try {
    const reply = await fetch(getEventUrl(current, "verdict"), {
      method: "PUT",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ verdict, end_s: current.dataset.end, shown: cards.map(({ id }) => id) }),
    });
    if (!reply.ok) throw new Error(await reply.text());
    result = await reply.json();
  } catch (error) {
    findElement("#problem").textContent = `Not saved: ${error.message}`;
    queue.length = 0;
    return;
  }
  for (const card of cards) {
    card.dataset.verdict = result.cards[card.id]?.verdict ?? "";
    card.querySelector(".marks-note").textContent = result.cards[card.id]?.marks_note ?? "";
  }
  showDetails();
  findElement("#problem").textContent = "";
  findElement("#mark-notice").textContent = result.notice;
  if (verdict && result.notice) queue.length = queue[0] === actions.u ? 1 : 0; // keeps an undo
  else if (verdict) moveSelection(1);
}

function showSimilar() {
  if (findElement("[data-key=s]")) navigateTo(addToken("/", { like: current.id }));
}

function toggleBoxes() {
  hasBoxes = !hasBoxes;
  selectCard(current);
}

const actions = {
  t: () => saveVerdict("true"),
  f: () => saveVerdict("false"),
  u: () => saveVerdict(null),
  j: () => moveSelection(1),
  k: () => moveSelection(-1),
  arrowright: () => moveSelection(1),
  arrowleft: () => moveSelection(-1),
  b: toggleBoxes,
  s: showSimilar,
  " ": () => void (video.paused ? video.play().catch(() => {}) : video.pause()),
};

// In the order typed, each after the one before has finished.
function enqueue(action) {
  if (!current) return;
  queue.push(action);
  pendingActions = pendingActions.then(() => {
    const nextAction = queue.shift();
    return isLeaving || nextAction?.();
  });
}

// Space plays or pauses wherever the focus is, except in a field and in the player's controls.
const isPlaybackSpace = (event) => event.key === " " && !event.target.matches("input, select, video");

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  const isTyping = event.target.matches("input, select");
  if (isTyping && key === "escape") event.target.blur();
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === " " && !isPlaybackSpace(event)) return;
  if (key === "enter" && event.repeat) event.preventDefault(); // would press a button repeatedly
  if (key === "/") findElement("[name=text]").select();
  else if (!(key in actions)) return;
  else if (!(event.repeat && MARK_KEYS.includes(key))) enqueue(actions[key]);
  event.preventDefault();
});
document.addEventListener("keyup", (event) => isPlaybackSpace(event) && event.preventDefault());

for (const button of document.querySelectorAll("[data-key]")) {
  const { key } = button.dataset;
  // A click leaves the focus on the page, so that no later key presses the button again.
  button.addEventListener("mousedown", (event) => {
    event.preventDefault();
    document.activeElement.blur();
  });
  button.addEventListener("click", (event) => {
    const isRepeatedClick = event.detail > 1;
    if (!(isRepeatedClick && MARK_KEYS.includes(key))) enqueue(actions[key]);
  });
}
for (const select of document.querySelectorAll("select")) {
  select.addEventListener("change", () => select.form.requestSubmit());
}
for (const card of cards) {
  card.addEventListener("click", () => enqueue(() => selectCard(card)));
  const image = card.querySelector(".picture img");
  image.hidden = image.complete && !image.naturalWidth;
  image.addEventListener("error", () => (image.hidden = true));
}

video.addEventListener("loadeddata", () => {
  const { maxDuration } = video.dataset;
  const isCut = current.dataset.end - current.dataset.start > maxDuration;
  findElement("#notice").textContent = isCut ? `The ${maxDuration} s around its peak` : "";
  // The server caches clips, so this prefetches the next one.
  if (getAdjacentCard(1)) fetch(getClipUrl(getAdjacentCard(1)), { headers: { Range: "bytes=0-0" } }).catch(() => {});
});
video.addEventListener("error", async () => {
  const card = current;
  const reply = await fetch(getClipUrl(card)).catch(() => null);
  const cause = reply?.ok ? "This browser does not play H.264." : await reply?.text();
  if (card === current) findElement("#notice").textContent = cause ?? "The server has stopped.";
});

window.addEventListener("pageshow", () => (isLeaving = false));
if (cards.length) selectCard(cards.at(location.hash === "#last" ? -1 : 0));
