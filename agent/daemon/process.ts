/** The agent as a process: its signals, the reload of its config, and systemd. */
import { on } from 'node:events';
import { existsSync, statSync } from 'node:fs';
import { setFlagsFromString } from 'node:v8';
import type { Config } from '../api/config.ts';
import { messageOf } from '../lib/errors.ts';
import type { Log } from '../lib/log.ts';
import { type Daemon, startAgent, type StartOptions } from './agent.ts';
import {
  configPath,
  keepAsLastGood,
  lastGoodOf,
  loadConfig,
  type LoadedConfig,
  readConfig,
} from './config.ts';
import { createLog } from './log.ts';
import { feedWatchdog, notify } from './systemd.ts';
import { VERSION } from '../api/version.ts';

/** Runs until SIGTERM or SIGINT. */
export async function runAgent(configFlag: string | undefined, options: StartOptions): Promise<void> {
  // Whatever the agent writes is its owner's alone.
  process.umask(0o077);
  // V8 lets the heap grow up to fourfold between collections, and that memory is wanted by the box's pods.
  setFlagsFromString('--heap-growing-percent=25');
  const hangups = on(process, 'SIGHUP');
  for (const name of ['SIGTERM', 'SIGINT']) process.once(name, () => void hangups.return?.());

  let agent = await firstStart({ ...options, configFlag });
  const stopFeeding = feedWatchdog(() => ({ db: agent.db(), log: agent.log }));
  try {
    notify('READY', agent.log);
    while (!(await hangups.next()).done) {
      notify('RELOADING', agent.log);
      agent = await reload(agent, configFlag);
      notify('READY', agent.log);
    }
    notify('STOPPING', agent.log);
    agent.log.info({}, 'stopping');
    await agent.stop();
  } finally {
    stopFeeding();
  }
}

/** A valid config may yet name a stateDir that cannot be used. A reload would refuse it, and so does a start. */
async function firstStart(options: StartOptions): Promise<Daemon> {
  let loaded = await loadConfig(options.configFlag);
  const agent = await start(loaded.config, options).catch(async (error: unknown) => {
    const last = await lastGoodOf(options.configFlag);
    if (!last || last.source.text === loaded.source.text) throw error;
    loaded = { ...last, problem: messageOf(error) };
    return start(last.config, options);
  });
  if (loaded.problem)
    agent.log.error({ error: loaded.problem }, 'the config is faulty, so the last good one is used');
  else remember(loaded, agent);
  return agent;
}

async function start(config: Config, options: StartOptions): Promise<Daemon> {
  refuseOthersState(config.stateDir);
  const log = createLog(config.logLevel);
  const agent = config.cluster.failover
    ? await (await import('./failover/member.ts')).startMember(config, log, options)
    : await startAlone(config, log, options);
  log.info({ version: VERSION, stateDir: config.stateDir }, 'started');
  return agent;
}

async function startAlone(config: Config, log: Log, options: StartOptions): Promise<Daemon> {
  const agent = await startAgent(config, log, options);
  return { ...agent, log, config: agent.site.config, db: () => agent.db };
}

function remember(loaded: LoadedConfig, { log }: Daemon): void {
  try {
    keepAsLastGood(loaded);
  } catch (error) {
    log.warn({ error: messageOf(error) }, 'cannot keep a copy of the config');
  }
}

/** Root would leave files there that the service can never open again. */
function refuseOthersState(stateDir: string): void {
  if (process.getuid?.() !== 0 || !existsSync(stateDir)) return;
  const { uid } = statSync(stateDir);
  if (uid === 0) return;
  throw new Error(
    `${stateDir} belongs to another user: use "systemctl start pxelet", or run this with "sudo -u '#${uid}'"`,
  );
}

async function reload(agent: Daemon, configFlag: string | undefined): Promise<Daemon> {
  const { log, config: current } = agent;
  const refuse = (error: unknown): undefined =>
    void log.error({ error: messageOf(error) }, 'the new config is refused, and the old one stays in use');
  // By name, so that a file that has gone is an error and not an empty config.
  const loaded = await readConfig(configPath(configFlag)).catch(refuse);
  if (!loaded) return agent;
  const { config } = loaded;
  // A store that could not be written gets another try.
  if (!agent.db()?.readonly && agent.reconfigure(config)) {
    remember(loaded, agent);
    log.info({}, 'reloaded the config');
    return agent;
  }
  await agent.stop();
  const next = await start(config, { configFlag }).catch(refuse);
  if (!next) return start(current(), { configFlag });
  remember(loaded, next);
  log.info({}, 'reloaded the config');
  return next;
}
