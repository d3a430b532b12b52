// Keeps a well-meaning worker inside its worktree. It is a guard rail: the sandbox is the wall.
import { existsSync, lstatSync, readlinkSync, realpathSync } from "node:fs";
import { homedir } from "node:os";
import { basename, delimiter, dirname, isAbsolute, join, relative, resolve, sep } from "node:path";
import { fileURLToPath } from "node:url";
import { keepEncodings } from "./encoding.js";
import { reviewResults } from "./review.js";

// `GuardConfig` in command_line.py says what these are.
const { folder, root, checkouts, withheld, showcase, bashSeconds, variables } = JSON.parse(process.env.PIBRIDGE_GUARD);

function isInside(top, path) {
  const way = relative(top, path);
  return way.split(sep)[0] !== ".." && !isAbsolute(way);
}

// The spellings that Pi's own tools accept.
function absolute(written, cwd) {
  let path = written.replace(/^@/, "").replace(/[\u00A0\u2000-\u200A\u202F\u205F\u3000]/g, " ");
  if (path.startsWith("file://")) path = fileURLToPath(path);
  return resolve(cwd, path.replace(/^~(?=$|[\\/])/, homedir));
}

// Where a write would land, even through a link to something that does not exist yet.
function physical(path, hops = 0) {
  if (existsSync(path) || hops > 40 || dirname(path) === path) return realpathSync(path);
  const parent = physical(dirname(path), hops);
  const isLink = lstatSync(path, { throwIfNoEntry: false })?.isSymbolicLink();
  return isLink ? physical(resolve(parent, readlinkSync(path)), hops + 1) : join(parent, basename(path));
}

function inWorktree(path, copy = root) {
  const checkout = !isInside(copy, path) && checkouts.find((top) => isInside(top, path));
  return checkout ? join(copy, relative(checkout, path)) : path;
}

function guardWrite(input, cwd) {
  input.path = inWorktree(absolute(input.path, cwd));
  const target = physical(input.path);
  if (!isInside(root, target) || relative(root, target).split(sep).includes(".git")) {
    return `${input.path} is outside your working copy. Use a relative path, or one below ${root}.`;
  }
}

function guardRead(input, cwd) {
  const asked = absolute(input.path ?? ".", cwd);
  if (root && inWorktree(asked) !== asked && existsSync(inWorktree(asked))) {
    input.path = inWorktree(asked);
  } else if (existsSync(asked) && withheld.some((path) => isInside(path, asked) || isInside(path, realpathSync(asked)))) {
    return `${input.path} is withheld from this task.`;
  }
}

// Here the guard is the wall. Nothing in a showcase leads out of it, so a search that starts there is safe.
// The answer is the same for what is outside and for what does not exist.
function guardShowcase(input, cwd) {
  const asked = inWorktree(absolute(input.path || ".", cwd), showcase);
  if (!isInside(showcase, asked) || !existsSync(asked)) {
    return `${input.path} is not among the repository's files that you can read.`;
  }
  input.path = asked;
}

// These two follow system/shell.py, which says why.
const ON_WINDOWS = /^(?:[A-Za-z]:\\|\\\\)/;
const SEPARATOR = String.raw`(?:/|\\{1,2})`;

function spellings(top) {
  const escaped = (text) => text.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
  if (!ON_WINDOWS.test(top)) return escaped(top);
  const [first, ...rest] = top.split("\\").map(escaped);
  return [first && `(?:${first}|/${first[0]})`, ...rest].join(SEPARATOR);
}

function rootSpelledLike(found) {
  if (!ON_WINDOWS.test(root)) return root;
  const path = /^\/\w\//.test(found) ? root.replace(/^(\w):/, (_, drive) => `/${drive.toLowerCase()}`) : root;
  return path.replaceAll("\\", found.match(new RegExp(SEPARATOR, "g"))?.at(-1) ?? "\\");
}

function guardShell(input) {
  input.timeout ??= bashSeconds;
  const folders = [root, ...checkouts].sort((one, other) => other.length - one.length);
  const choices = folders.map(spellings).join("|");
  const [flags, needsQuotes] = ON_WINDOWS.test(root) ? ["gi", /[^\w.:\\-]/] : ["g", /[^\w./-]/];
  const pattern = new RegExp(`(?<![\\w.~-])(?:${choices})(?![\\w~+@-]|\\.\\w)`, flags);
  const moved = input.command.replace(pattern, rootSpelledLike);
  // Beside the checkout only the last name changes, so whatever quoted the rest still does.
  const parentOf = (path) => path.replace(/[^\\/]*$/, "");
  const isBeside = input.command.match(pattern)?.every((found) => parentOf(found) === parentOf(root));
  if (moved !== input.command && needsQuotes.test(root) && !isBeside) {
    return `That path is the user's own checkout. Use paths relative to ${root}.`;
  }
  input.command = moved;
}

const WRITERS = { write: guardWrite, edit: guardWrite, bash: guardShell, powershell: guardShell };
const READERS = ["read", "grep", "find", "ls"];

// Pi was started away from the project, so that no pin there chose its Node. Its commands get the pin.
function enterProject() {
  process.chdir(folder);
  const path = new Set([variables.PATH, process.env.PATH].flatMap((one) => one.split(delimiter)));
  for (const [name, value] of Object.entries({ ...variables, PATH: [...path].join(delimiter), PWD: folder })) {
    if (value === null) delete process.env[name];
    else process.env[name] = value;
  }
}

// Pi describes its own manual at length, and says that a command has no time limit.
function correctPrompt(pi) {
  pi.on("before_agent_start", ({ systemPromptOptions: options }) => {
    if (options?.sections && !options.customPrompt) options.sections.docs = "None.";
    for (const { name, parameters } of pi.getAllTools()) {
      const timeout = WRITERS[name] === guardShell && parameters?.properties?.timeout;
      if (timeout) timeout.description = `Seconds until the command is stopped. Default: ${bashSeconds}`;
    }
  });
}

export default function guard(pi) {
  correctPrompt(pi);
  enterProject();
  keepEncodings();
  reviewResults(pi);
  pi.on("tool_call", ({ toolName, input }, { cwd }) => {
    let reason;
    if (READERS.includes(toolName)) reason = (showcase ? guardShowcase : guardRead)(input, cwd);
    if (Object.hasOwn(WRITERS, toolName)) reason = root ? WRITERS[toolName](input, cwd) : "This task is read-only.";
    if (reason) return { block: true, reason };
  });
}
