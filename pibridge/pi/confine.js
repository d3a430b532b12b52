// For a Pi that sees the user's real files (see workspace/around_pi.py): whatever a tool or a
// profile's server does happens in the sandbox. Programs are started there, and the paths that a
// tool opens within Pi's own process are led there.
import { AsyncLocalStorage } from "node:async_hooks";
import programs from "node:child_process";
import fs from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import { basename, dirname, join, resolve } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { Agent } from "@earendil-works/pi-agent-core";
import { AgentSession, ModelRuntime } from "@earendil-works/pi-coding-agent";

const { enter, view, common, pis } = JSON.parse(process.env.PIBRIDGE_CONFINE);
const { existsSync, lstatSync, readlinkSync } = fs;
const confined = new AsyncLocalStorage();
const SERVER = "PIBRIDGE_SERVER=1"; // from extras_mcp.py. A server starts outside any tool call.
const packages = JSON.parse(process.env.PIBRIDGE_PACKAGES ?? "[]");

// Replace a function. `change` is given the original, bound, and the arguments.
function around(owner, name, change) {
  const original = owner[name];
  if (typeof original !== "function") throw new Error(`pibridge cannot confine this Pi's tools: it has no ${name}`);
  function replacement(...given) {
    return change.call(this, original.bind(this), given);
  }
  owner[name] = Object.defineProperties(replacement, Object.getOwnPropertyDescriptors(original));
}

// Files

const within = (folders, path) => folders.some((folder) => `${path}/`.startsWith(`${folder}/`));
const inView = (path) => (within(common, path) && !within(pis, path) ? path : view + path);

function linkAt(path) {
  try {
    return lstatSync(inView(path), { throwIfNoEntry: false })?.isSymbolicLink() && readlinkSync(inView(path));
  } catch {
    return false; // the call itself will fail in the same way
  }
}

// The kernel would follow an absolute link out of the view, so links are followed here.
function physical(path, followsLast, hops = 0) {
  if (path === "/" || hops > 40) return path;
  const parent = physical(dirname(path), true, hops);
  const here = join(parent, basename(path));
  const target = followsLast && linkAt(here);
  return target ? physical(resolve(parent, target), true, hops + 1) : here;
}

function led(given, followsLast) {
  if (typeof given !== "string" && !(given instanceof URL) && !Buffer.isBuffer(given)) return given;
  const path = resolve(given instanceof URL ? fileURLToPath(given) : String(given));
  if (within(["/dev", "/proc"], path) || !given.toString()) return given;
  const found = inView(physical(path, followsLast));
  return found === path ? given : found + (String(given).endsWith("/") ? "/" : "");
}

// By function, a letter for each leading argument: a path whose last link is followed, is not, or no path.
const PATHS = {
  f: `access appendFile chmod chown createReadStream createWriteStream exists open opendir readdir
      readFile realpath stat statfs truncate utimes watch writeFile`,
  n: "lchown lstat lutimes mkdir mkdtemp readlink rm rmdir unlink",
  ff: "copyFile",
  nf: "cp",
  nn: "link rename",
  "-n": "symlink",
};

const GIVE_PATHS = ["mkdir", "mkdtemp", "readdir", "realpath"];

function plain(result) {
  if (typeof result === "string") return result.startsWith(`${view}/`) ? result.slice(view.length) : result;
  for (const entry of Array.isArray(result) ? result : []) {
    if (entry.parentPath) entry.parentPath = plain(entry.parentPath);
  }
  return result;
}

function withPlainPaths(original, given) {
  const done = typeof given.at(-1) === "function" && given.pop();
  const result = done ? original(...given, (error, value) => done(error, plain(value))) : original(...given);
  return result instanceof Promise ? result.then(plain) : plain(result);
}

function confineFiles() {
  for (const [kinds, names] of Object.entries(PATHS)) {
    const lead = (one, at) => ("fn".includes(kinds[at]) ? led(one, kinds[at] === "f") : one);
    for (const name of names.split(/\s+/)) {
      const change = (original, given) => {
        if (!confined.getStore()) return original(...given);
        return GIVE_PATHS.includes(name) ? withPlainPaths(original, given.map(lead)) : original(...given.map(lead));
      };
      for (const [owner, spelling] of [[fs, name], [fs, `${name}Sync`], [fs.promises, name]]) {
        if (owner[spelling]) around(owner, spelling, change);
      }
    }
  }
}

// Programs

// A profile's package may start a helper as it loads, and hand it the model's commands later.
function startsForATool() {
  if (confined.getStore() !== undefined || !packages.length) return confined.getStore();
  const { stackTraceLimit } = Error;
  Error.stackTraceLimit = 100;
  const stack = String(new Error().stack);
  Error.stackTraceLimit = stackTraceLimit;
  return packages.some((path) => stack.includes(path) || stack.includes(pathToFileURL(path).href));
}

function inSandbox(file, words, cwd, path) {
  const folder = resolve(cwd instanceof URL ? fileURLToPath(cwd) : cwd || ".");
  const places = file.includes("/") ? [""] : (path ?? "/usr/bin:/bin").split(":");
  const exists = places.some((place) => existsSync(led(resolve(folder, place, file), true)));
  // Callers tell by ENOENT that a program is not installed.
  return exists ? [...enter, "--chdir", folder, "--", file, ...words] : [join(view, "missing", basename(file))];
}

function waitingInSandbox(original, file, words, { shell, cwd, argv0, ...options } = {}) {
  if (shell) [file, words] = [shell === true ? "/bin/sh" : shell, ["-c", [file, ...words].join(" ")]];
  const [program, ...rest] = inSandbox(file, words, cwd, (options.env ?? process.env).PATH);
  return original(program, rest, options);
}

function confinePrograms() {
  around(programs.ChildProcess.prototype, "spawn", (original, [options]) => {
    if (!startsForATool() && !options.envPairs?.includes(SERVER)) return original(options);
    const path = options.envPairs?.find((pair) => pair.startsWith("PATH="))?.slice(5);
    const args = inSandbox(options.file, options.args.slice(1), options.cwd, path);
    return original({ ...options, file: args[0], args, cwd: undefined });
  });
  const { execFileSync } = programs;
  around(programs, "execSync", (original, [command, options]) =>
    startsForATool()
      ? waitingInSandbox(execFileSync, command, [], { ...options, shell: options?.shell || true })
      : original(command, options),
  );
  for (const name of ["spawnSync", "execFileSync"]) {
    around(programs, name, (original, [file, ...rest]) => {
      if (!startsForATool()) return original(file, ...rest);
      const [words, options] = Array.isArray(rest[0]) ? rest : [[], rest[0] ?? rest[1]];
      return waitingInSandbox(original, file, words, options ?? undefined);
    });
  }
}

// What counts as a tool's doing

const wrapped = new WeakSet();
const seenCalls = new Set();

function confineTool(tool) {
  if (!tool || wrapped.has(tool.execute)) return;
  around(tool, "execute", async (original, given) => {
    try {
      return await confined.run(true, original, ...given);
    } catch (error) {
      throw error?.message?.includes(view) ? new Error(error.message.replaceAll(view, "")) : error;
    }
  });
  wrapped.add(tool.execute);
}

function confineToolsOf(agent) {
  if (wrapped.has(agent.beforeToolCall)) return;
  agent.beforeToolCall ??= async () => undefined;
  around(agent, "beforeToolCall", (original, [call, ...rest]) => {
    confineTool(call.context.tools.find(({ name }) => name === call.toolCall.name));
    seenCalls.add(call.toolCall.id);
    return original(call, ...rest);
  });
  wrapped.add(agent.beforeToolCall);
}

function confineTools() {
  for (const name of ["prompt", "continue"]) {
    around(Agent.prototype, name, function (original, given) {
      confineToolsOf(this);
      return original(...given);
    });
  }
  // A profile's command is its package's code, as a tool is.
  around(AgentSession.prototype, "prompt", (original, given) =>
    given[0].startsWith("/") ? confined.run(true, original, ...given) : original(...given),
  );
}

// A subagent's model is called from inside a tool. Its login is Pi's own all the same.
function freeModels(runtime) {
  if (wrapped.has(runtime)) return;
  wrapped.add(runtime);
  const asPi = (original, given) => confined.run(false, original, ...given);
  around(runtime, "create", asPi);
  for (const [name, { value }] of Object.entries(Object.getOwnPropertyDescriptors(runtime.prototype))) {
    const isLeftAlone = ["constructor", "login", "logout"].includes(name) || typeof value !== "function";
    if (!isLeftAlone) around(runtime.prototype, name, asPi);
  }
}

export default function confine(pi) {
  confineFiles();
  confinePrograms();
  confineTools();
  freeModels(ModelRuntime);
  process.on("pibridge:models", freeModels); // from subagents.js
  syncBuiltinESMExports();
  // If a later Pi runs its tools in some other way, none may run unconfined.
  pi.on("tool_call", ({ toolCallId }) => {
    if (!seenCalls.delete(toolCallId) && !confined.getStore()) {
      console.error("pibridge cannot confine this Pi's tools. Upgrade pibridge, or run `pibridge runtime install`.");
      process.exit(1);
    }
  });
}
