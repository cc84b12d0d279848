/** The built agent, run as a user runs it. */
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { stringify } from 'yaml';
import { tempDir } from './cleanup.ts';
import { eventually } from './eventually.ts';
import { freePort, type Host, local, type Options, type Process } from './process.ts';

export const PXELET = [process.execPath, fileURLToPath(new URL('../../dist/pxelet.js', import.meta.url))];

export interface AgentOptions {
  host?: Host;
  /** Laid over a config with a fresh stateDir, one asset folder and free ports. */
  config?: Record<string, unknown>;
  env?: Options['env'];
  /** Default: the present build. */
  program?: string[];
}

export type Agent = Awaited<ReturnType<typeof createAgent>>;

/** An agent that is configured and not yet started. */
export async function createAgent({ host = local, config, env, program = PXELET }: AgentOptions = {}) {
  const dir = tempDir('agent');
  const [stateDir, assetDir, configFile] = ['state', 'assets', 'config.yaml'].map((name) => join(dir, name));
  const [adminPort, httpPort] = [await freePort(), await freePort()];
  const adminUrl = `http://127.0.0.1:${adminPort}`;
  const runs: Process[] = [];
  const current = () => runs[runs.length - 1];
  let settings: object = {
    stateDir,
    assetDirs: [assetDir],
    http: { port: httpPort },
    admin: { listen: `127.0.0.1:${adminPort}` },
  };

  /** Replaces top-level keys of the config, for the next start. */
  function configure(changes: Record<string, unknown> = {}): void {
    settings = { ...settings, ...changes };
    writeFileSync(configFile, stringify(settings));
  }

  const command = (args: string[]) => [...program, ...args, '--config', configFile];
  const cli = (args: string[], stdin?: string) => host.run(command(args), { stdin, env });
  const admin = (path: string) => host.run(['curl', '-fsS', '--noproxy', '*', '-m', '10', adminUrl + path]);

  /** Starts `pxelet run` without waiting for it. */
  function launch(args: string[] = [], moreEnv?: Options['env']): Process {
    runs.push(host.start(command(['run', ...args]), { env: { ...env, ...moreEnv } }));
    return current();
  }

  async function start(args?: string[], moreEnv?: Options['env']): Promise<void> {
    const run = launch(args, moreEnv);
    const failure = await eventually(async () => !run.running() || admin('/readyz')).then(
      () => (run.running() ? undefined : 'ended'),
      () => 'is not ready',
    );
    if (failure) throw new Error(`the agent ${failure}:\n${run.output().slice(-4000)}`);
  }

  mkdirSync(assetDir);
  configure(config);
  return {
    stateDir,
    assetDir,
    configFile,
    adminUrl,
    httpPort,
    configure,
    /** For the next start, and for commands. */
    useProgram: (next: string[]) => void (program = next),
    launch,
    start,
    process: current,
    stop: () => current().stop(),
    kill: () => current().stop('SIGKILL'),
    async restart(signal?: NodeJS.Signals): Promise<void> {
      await current().stop(signal);
      await start();
    },
    /** Gives standard output, or throws with standard error. */
    cli,
    /** Gives the exit code and both streams. */
    tryCli: (args: string[], stdin?: string) => host.attempt(command(args), { stdin, env }),
    /** For a command that keeps running, such as `events --follow`. */
    startCli: (args: string[]) => host.start(command(args), { env }),
    apply: (...objects: object[]) =>
      cli(['apply', '-f', '-'], objects.map((object) => JSON.stringify(object)).join('\n---\n')),
    /** The items of `pxelet get WHAT -o json`. */
    get: async (what: string) => JSON.parse(await cli(['get', what, '-o', 'json'])).items,
    /** Waits until every PXE is Ready, as it is once its image has been prepared. */
    serving: () =>
      eventually(async () => {
        const { items } = JSON.parse(await cli(['get', 'pxes', '-o', 'json']));
        return items.every(({ status }) =>
          status.conditions.some(({ type, status }) => type === 'Ready' && status === 'True'),
        );
      }, 300_000),
    /** The body of a page on the admin port, such as `/metrics`. */
    admin,
    /** What its HTTP server has sent to machines since it started. */
    sentHttpBytes: async () =>
      Number(/^pxelet_sent_bytes_total\{protocol="http"\} (\d+)/m.exec(await admin('/metrics'))?.[1]),
    /** The log entries of all its runs. */
    logs: (): Record<string, unknown>[] =>
      runs
        .flatMap((run) => run.output().split('\n').slice(0, -1))
        .filter((line) => line.startsWith('{'))
        .map((line) => JSON.parse(line)),
  };
}

export async function startAgent(options?: AgentOptions): Promise<Agent> {
  const agent = await createAgent(options);
  await agent.start();
  return agent;
}
