// Whatever a tool or a profile's server does happens in the tools' sandbox (see confinement/).
// Programs are started there. What a tool does within Pi's own process is led there, or refused.
import { AsyncLocalStorage } from "node:async_hooks";
import programs from "node:child_process";
import dns from "node:dns";
import fs from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import net from "node:net";
import os from "node:os";
import { basename, dirname, join, resolve } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { Agent } from "@earendil-works/pi-agent-core";
import { AgentSession, ModelRuntime } from "@earendil-works/pi-coding-agent";

// From confinement/. With namespaces there is a `relay`, and without there are `rules`.
// With no sandbox at all, only variables are withheld.
const { shown, variables, relay, socket, tree, rules, isOffline, online, own } = JSON.parse(process.env.PIBRIDGE_CONFINE);
const { usual, strict, namesACache, access, moves } = rules ? JSON.parse(fs.readFileSync(rules, "utf8")) : {};
const holder = relay && programs.spawn(relay[0], [...relay.slice(1), "hold", socket], { cwd: dirname(socket), stdio: "ignore" });
const view = holder && `/proc/${holder.pid}/cwd`; // the sandbox's root, once that has been made
const NOWHERE = "/dev/null"; // below it, every call fails
const { existsSync, lstatSync, readlinkSync } = fs;
const confined = new AsyncLocalStorage(); // the name of the tool at work, or false for Pi itself
const SERVER = "PIBRIDGE_SERVER"; // from profile_setup.py. A server starts outside any tool call.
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

let isReady = false;
function waitForView() {
  try {
    while (!(isReady ||= readlinkSync(view) === "/")) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1);
  } catch {
    stop("The sandbox of Pi's tools did not start. Run `pibridge doctor`.");
  }
}

// Pi's `own` folders are on its side. Tools get a copy of the stand-in for its agent folder.
function inView(path) {
  if (view) waitForView();
  const folder = own.find((one) => within([one], path));
  return folder ? folder + path.slice(folder.length).replace(/^\/agent(?=\/|$)/, "/agent-for-tools") : (view ?? "") + path;
}

function outOfView(path) {
  if (view && within([view], path)) return path.slice(view.length) || "/";
  return within(own, path) ? path.replace("/agent-for-tools", "/agent") : path;
}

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

function pathIn(given) {
  const isPath = typeof given === "string" || given instanceof URL || Buffer.isBuffer(given);
  return isPath && String(given) && outOfView(resolve(given instanceof URL ? fileURLToPath(given) : String(given)));
}

// Pi compiles a package's modules as they are imported, which may be during a tool call.
const COMPILED = /\/jiti\/[^/]+\.[cm]?js$/;

// On macOS a file has many names.
const spelt = (path) =>
  process.platform === "darwin" ? path.replace(/^\/System\/Volumes\/Data(?=\/)/, "").toLowerCase() : path;
const byName = new Map(Object.entries(access ?? {}).map(([path, may]) => [spelt(path), may]));
const accessTo = (path) => byName.get(spelt(path)) ?? (path === "/" ? "READ" : accessTo(dirname(path)));

// The kernel does not hold Pi's own process to the rules, so this does. `use` is as in `USES`.
function permitted(path, followsLast, use) {
  if (within(own, path)) return inView(path);
  // The tools have a home folder and a temporary folder of their own.
  const [from] = Object.keys(moves).filter((one) => within([one], path)).sort((a, b) => b.length - a.length);
  const isMoved = from && accessTo(path) !== "WRITE" && (moves[from] === variables.HOME || accessTo(path) === "NONE");
  const found = isMoved ? physical(moves[from] + path.slice(from.length), followsLast) : path;
  const may = /^\/proc\/\d/.test(found) ? "NONE" : accessTo(found);
  return use === "l" || may === "WRITE" || (use === "r" && may === "READ") ? found : NOWHERE + path;
}

// Pi's own sandbox has the task's files without the ignored ones, so Pi too is led to that tree.
function led(given, followsLast, use = "l", isATools = confined.getStore()) {
  const path = pathIn(given);
  if (!path || COMPILED.test(path) || !(isATools || (tree && within([tree], path)))) return given;
  const found = physical(path, followsLast);
  if (!isATools && !within([tree], found)) return found;
  return (rules ? permitted(found, followsLast, use) : inView(found)) + (String(given).endsWith("/") ? "/" : "");
}

// By function, a letter for each leading argument: a path whose last link is followed, is not, or no path.
const PATHS = {
  f: `access appendFile chmod chown createReadStream createWriteStream exists open opendir readdir
      readFile stat statfs truncate utimes watch writeFile`,
  n: "lchown lstat lutimes mkdir mkdtemp readlink rm rmdir unlink",
  ff: "copyFile",
  nf: "cp",
  nn: "link rename",
  "-n": "symlink",
};

// The same for what a function does there: it only looks, reads, or writes. Any other writes.
const USES = {
  l: "access exists lstat opendir readdir readlink stat statfs watch",
  r: "createReadStream readFile",
  rw: "copyFile cp",
};

function opensToWrite(flags) {
  const { O_WRONLY, O_RDWR, O_CREAT } = fs.constants;
  return Number.isInteger(flags) ? flags & (O_WRONLY | O_RDWR | O_CREAT) : /^[rs]*[wa+]/.test(flags);
}

function useOf(name, at, given) {
  if (name === "open") return opensToWrite(given[1]) ? "w" : "r";
  if (name === "mkdir" && existsSync(given[0])) return "l";
  return Object.keys(USES).find((uses) => USES[uses].split(" ").includes(name))?.[at] ?? "w";
}

const GIVE_PATHS = ["mkdir", "mkdtemp", "readdir"];

function plain(result) {
  if (typeof result === "string") return outOfView(result);
  for (const entry of Array.isArray(result) ? result : []) {
    if (entry.parentPath) entry.parentPath = outOfView(entry.parentPath);
  }
  return result;
}

function mapResult(original, given, change) {
  const done = typeof given.at(-1) === "function" && given.pop();
  const result = done ? original(...given, (error, value) => done(error, change(value))) : original(...given);
  return result instanceof Promise ? result.then(change) : change(result);
}

function confineFiles() {
  const spellings = (name) => [[fs, name], [fs, `${name}Sync`], [fs.promises, name]];
  // To resolve the view's path would lead out of it. `led` has resolved the rest.
  spellings("realpath").forEach(([owner, spelling], at) => {
    const access = Reflect.get(...spellings("access")[at]);
    const change = (original, [given, ...rest]) => {
      const path = led(given, true);
      if (path === given) return original(given, ...rest);
      return mapResult(access, [path, ...rest.filter((one) => typeof one === "function")], () => pathIn(path));
    };
    if (owner[spelling].native) around(owner[spelling], "native", change);
    around(owner, spelling, change);
  });
  for (const [kinds, names] of Object.entries(PATHS)) {
    for (const name of names.split(/\s+/)) {
      const lead = (one, at, all) =>
        "fn".includes(kinds[at]) ? led(one, kinds[at] === "f", rules && confined.getStore() && useOf(name, at, all)) : one;
      const change = (original, given) =>
        GIVE_PATHS.includes(name) ? mapResult(original, given.map(lead), plain) : original(...given.map(lead));
      for (const [owner, spelling] of spellings(name)) {
        if (owner[spelling]) around(owner, spelling, change);
      }
    }
  }
}

// Connections

// Looking a name up is the one step of connecting that can wait for pibridge's answer.
function confineConnections() {
  around(net.Socket.prototype, "connect", (original, given) => {
    const tool = confined.getStore();
    if (!tool || online.includes(tool)) return original(...given);
    const [options, done] = Array.isArray(given[0]) ? given[0] : net._normalizeArgs(given);
    if (options.path) return original({ ...options, path: led(options.path, true, "w") }, done ?? undefined);
    const host = options.host || "localhost";
    const lookup = async (_name, wanted, found) => {
      const refusal = await globalThis[Symbol.for("pibridge.ask")]({ host, port: Number(options.port) });
      if (refusal === null) (options.lookup ?? dns.lookup)(host, wanted, found);
      else found(Object.assign(new Error(refusal), { code: "EACCES" }));
    };
    return original({ ...options, host: net.isIP(host) ? "pibridge.invalid" : host, lookup }, done ?? undefined);
  });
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

// A variable that Pi or an extension has set for itself may be a key, so only known ones are passed.
function forTools(env) {
  const meant = env[SERVER]?.split(",") ?? [];
  const pairs = Object.entries(env);
  const kept = pairs.filter(([name, value]) => name === "PWD" || shown.includes(name) || process.env[name] !== value);
  return Object.fromEntries([...kept, ...Object.entries(variables), ...pairs.filter(([name]) => meant.includes(name))]);
}

function inSandbox(file, words, cwd, path) {
  const folder = pathIn(cwd || ".");
  const places = file.includes("/") ? [""] : (path ?? "/usr/bin:/bin").split(":");
  const exists = places.some((place) => existsSync(led(resolve(folder, place, file), true, "l", true)));
  // Callers tell by ENOENT that a program is not installed.
  if (!exists) return [join("/dev/missing", basename(file))];
  if (!rules) return [...relay, "run", socket, folder, file, ...words];
  return [...(new RegExp(namesACache).test(words.join(" ")) ? strict : usual), file, ...words];
}

// The relay goes to the folder itself, which Pi's own sandbox may lack.
const startIn = (cwd) => (rules && cwd ? led(cwd, true, "l", true) : undefined);

// A search has not failed because a file was kept from it.
function forgiveRefusals(search) {
  let said = "";
  search.stderr?.on("data", (data) => (said += data));
  around(search, "emit", (original, [event, code, ...rest]) => {
    const isRefusal = (line) => /Permission denied|Operation not permitted/.test(line);
    const isForgiven = event === "close" && code === 2 && said.trim().split("\n").every(isRefusal);
    return original(event, isForgiven ? 0 : code, ...rest);
  });
}

function waitingInSandbox(original, file, words, given = {}) {
  const { shell, cwd, argv0, ...options } = { ...given, env: forTools(given.env ?? process.env) };
  if (!view && !rules) return original(file, words, { ...given, env: options.env });
  if (shell) [file, words] = [shell === true ? "/bin/sh" : shell, ["-c", [file, ...words].join(" ")]];
  const [program, ...rest] = inSandbox(file, words, cwd, options.env.PATH);
  return original(program, rest, { ...options, cwd: startIn(cwd) });
}

function confinePrograms() {
  around(programs.ChildProcess.prototype, "spawn", function (original, [options]) {
    const given = Object.fromEntries((options.envPairs ?? []).map((pair) => pair.split(/(?<!^)=(.*)/s)));
    if (!startsForATool() && !given[SERVER]) return original(options);
    const env = forTools(given);
    const envPairs = Object.entries(env).map((pair) => pair.join("="));
    if (!view && !rules) return original({ ...options, envPairs });
    const args = inSandbox(options.file, options.args.slice(1), options.cwd, env.PATH);
    const started = original({ ...options, envPairs, file: args[0], args, cwd: startIn(options.cwd) });
    if (rules && confined.getStore() === "grep") forgiveRefusals(this);
    return started;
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
      return await confined.run(tool.name, original, ...given);
    } catch (error) {
      const said = String(error?.message);
      if (view && said.includes(view)) throw new Error(said.replaceAll(view, ""));
      if (!rules || !said.includes(`${NOWHERE}/`)) throw error;
      throw new Error(said.replaceAll(`${NOWHERE}/`, "/").replace("ENOTDIR: not a directory", "EACCES: permission denied"));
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
    given[0].startsWith("/") ? confined.run("command", original, ...given) : original(...given),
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

function stop(reason) {
  console.error(reason);
  process.exit(1);
}

export default function confine(pi) {
  holder?.unref();
  if (view || rules) confineFiles();
  if (rules) around(os, "tmpdir", (original) => (confined.getStore() ? variables.TMPDIR : original()));
  if (isOffline) confineConnections();
  confinePrograms();
  confineTools();
  freeModels(ModelRuntime);
  process.on("pibridge:models", freeModels); // from subagents.js
  syncBuiltinESMExports();
  // If a later Pi runs its tools in some other way, none may run unconfined.
  pi.on("tool_call", ({ toolCallId }) => {
    if (!seenCalls.delete(toolCallId) && !confined.getStore()) {
      stop("pibridge cannot confine this Pi's tools. Upgrade pibridge, or run `pibridge runtime install`.");
    }
  });
}
