// Makes each child of pi-subagents as confined as the worker, and part of the worker's turn.
import { existsSync, realpathSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";

const { package: folder, model, roles, tools } = JSON.parse(process.env.PIBRIDGE_SUBAGENTS);

const fromPackage = (name) =>
  import(pathToFileURL(createRequire(join(folder, "package.json")).resolve(`pi-subagents/${name}`)).href);
const beside = (name) => ({ id: name, path: fileURLToPath(new URL(name, import.meta.url)) });

// Children run on a second copy of Pi, its unbundled one, of which confine.js must be told.
async function announceChildrensPi() {
  const entry = join(realpathSync(process.argv[1]), "../../index.js");
  if (existsSync(entry)) process.emit("pibridge:models", (await import(pathToFileURL(entry).href)).ModelRuntime);
}

// Arguments are kept by name. Others choose a model, a directory, a file to write or a command to run.
function plain(step) {
  const kept = ["agent", "task", "as"].filter((key) => key in step).map((key) => [key, step[key]]);
  const nested = ["tasks", "chain", "parallel"].filter((key) => Array.isArray(step[key]));
  return Object.fromEntries([...kept, ...nested.map((key) => [key, step[key].map(plain)])]);
}

export default async function subagents(pi) {
  const { registerSubagentCapabilityCeiling } = await fromPackage("capability-ceiling");
  const { registerRequiredChildExtensions } = await fromPackage("required-child-extensions");
  let confined = false;

  pi.on("session_start", (_event, { sessionManager, ui }) => {
    const sessionId = sessionManager.getSessionId();
    const ceiling = { allowedAgents: roles, allowedTools: tools };
    const extensions = [beside("guard.js"), beside("child.js")];
    registerSubagentCapabilityCeiling({ sessionId, source: "pibridge", ceiling });
    registerRequiredChildExtensions({ sessionId, extensions, requireForAllRunners: true });
    process.on("pibridge:child", (news) => ui.setStatus("pibridge:child", news));
    confined = true;
  });

  pi.on("before_agent_start", ({ systemPromptOptions }) => {
    systemPromptOptions.promptGuidelines.push(
      `You may delegate with \`subagent\` to these agents, and no others: ${roles.join(", ")}. The call returns when they are done.`,
    );
  });

  pi.on("tool_call", async ({ toolName, input }) => {
    if (toolName !== "subagent" || input.action === "list") return;
    if (!confined) return { block: true, reason: "Subagents are not available. Do the work yourself." };
    if (input.action) return { block: true, reason: "Leave `action` out. Give `agent` and `task`, or `tasks`." };
    if (process.env.PIBRIDGE_CONFINE) await announceChildrensPi();
    const call = { ...plain(input), model, async: false, context: "fresh", output: false };
    for (const key of Object.keys(input)) delete input[key];
    Object.assign(input, call);
  });
}
