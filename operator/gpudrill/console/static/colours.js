// The look of each line. A node or a name keeps one for as long as the page is open, and shares it with no other.

export const SYMBOLS = ["circle", "square", "triangle-up", "diamond", "triangle-down", "cross", "star", "x"];
export const GLYPHS = ["●", "■", "▲", "◆", "▼", "✚", "★", "✖"];
const GOLDEN_ANGLE = 137.508; // which keeps each new hue far from those just before it

const given = { node: new Map(), name: new Map() };

/** `kind` is "node" or "name". The lines of one graph are all of one kind. */
export function styleOf(kind, name) {
  if (!given[kind].has(name)) given[kind].set(name, given[kind].size);
  return given[kind].get(name);
}

/** The theme has the first few. The rest are made. */
export function colourOf(style) {
  const root = document.documentElement;
  if (style < GLYPHS.length) return getComputedStyle(root).getPropertyValue(`--series-${style}`).trim();
  const lightness = (root.dataset.theme === "dark" ? [55, 68, 78] : [26, 34, 42])[style % 3];
  return `hsl(${Math.round(style * GOLDEN_ANGLE) % 360}, 68%, ${lightness}%)`;
}
