import { existsSync, readFileSync, statSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { isDeepStrictEqual as same } from 'node:util';
import { type Config, configSchema } from '../api/config.ts';
import type { Concern } from '../api/verdict.ts';
import { replaceFile } from '../lib/durable-file.ts';
import { messageOf } from '../lib/errors.ts';
import { decodeText, parseDocuments } from '../lib/input/documents.ts';
import { readBytes } from '../lib/input/files.ts';
import { problemsOf } from '../lib/input/problems.ts';
import { isRecord } from '../lib/json.ts';

export const DEFAULT_CONFIG_PATH = '/etc/pxelet/config.yaml';

export function configPath(flag: string | undefined): string {
  return flag ?? (process.env.PXELET_CONFIG || DEFAULT_CONFIG_PATH);
}

interface Source {
  file: string;
  text: string;
}

export interface LoadedConfig {
  config: Config;
  source: Source;
  /** What is wrong with the file, if the last good config stands in for it. */
  problem?: string;
}

/** A file that was named must exist. Without the default one, every key has its default. */
export async function readConfig(flag: string | undefined): Promise<LoadedConfig> {
  const file = configPath(flag);
  const isDefault = flag === undefined && file === DEFAULT_CONFIG_PATH;
  const isAbsent = isDefault && !statSync(file, { throwIfNoEntry: false });
  const text = isAbsent ? '' : decodeText(await readBytes(file), file);
  // A power cut, or a ">" in place of ">>", leaves an empty file. With such a config, no network would be served.
  if (!isAbsent && !text.trim() && (await lastGoodOf(flag))?.source.text.trim())
    throw new Error(`${file}: the file is empty; write "{}" in it if every key is to have its default`);
  return { config: parseConfig(text, file), source: { file: resolve(file), text } };
}

/** The unit's own state directory holds a copy too, for a file whose stateDir is wrong or gone. */
function lastGoodPaths(stateDir: string | undefined): string[] {
  const folders = [stateDir ?? [], process.env.STATE_DIRECTORY || []].flat();
  return folders.map((folder) => join(folder, 'last-good-config.json'));
}

/** For a config that the agent has started on. */
export function keepAsLastGood({ config, source }: LoadedConfig): void {
  const content = JSON.stringify(source);
  for (const path of lastGoodPaths(config.stateDir))
    if (!existsSync(path) || readFileSync(path, 'utf8') !== content) replaceFile(path, content);
}

/** The config or, if its file is faulty, the one that the agent last started on. A typo must not stop a site. */
export async function loadConfig(flag: string | undefined): Promise<LoadedConfig> {
  try {
    return await readConfig(flag);
  } catch (error) {
    const last = await lastGoodOf(flag);
    if (!last) throw error;
    return { ...last, problem: messageOf(error) };
  }
}

export async function lastGoodOf(flag: string | undefined): Promise<LoadedConfig | undefined> {
  const file = resolve(configPath(flag));
  // The file may be no YAML at all, so its stateDir is found by its line.
  const faulty = await readFile(file, 'utf8').catch(() => '');
  const named = /^\s*state_?dir:\s*["']?([^"'#\r\n]+)/im.exec(faulty)?.[1]?.trim();
  const folders = [named && resolve(dirname(file), named), configSchema.parse({}).stateDir];
  for (const path of folders.flatMap(lastGoodPaths)) {
    try {
      const source = JSON.parse(await readFile(path, 'utf8')) as Source;
      if (source.file === file) return { config: parseConfig(source.text, file), source };
    } catch {
      // The next place may have a copy.
    }
  }
  return undefined;
}

export const faultyConfig = (problem: string): Concern => ({
  level: 'fault',
  check: 'config',
  summary: 'the config is faulty, so the last good one is used',
  detail: problem,
  fix: 'correct the file, and run "systemctl reload pxelet"',
});

/** Looks at the file as it is now: a user may take a faulty edit, or one that was never reloaded, to be in effect. */
export async function configConcerns(flag: string | undefined, running: Config): Promise<Concern[]> {
  // A pipe can be read only once.
  const file = configPath(flag);
  if (file === '-' || (existsSync(file) && !statSync(file).isFile())) return [];
  try {
    const { config } = await readConfig(flag);
    const keys = Object.keys(configSchema.shape) as (keyof typeof configSchema.shape)[];
    const changed = keys.filter((key) => !same(config[key], running[key]));
    const summary = `the agent has not taken the config's new ${changed.join(', ')}`;
    const fix = 'run "systemctl reload pxelet"; if that changes nothing, read "journalctl -u pxelet"';
    return changed.length > 0 ? [{ level: 'fault', check: 'agent', summary, fix }] : [];
  } catch (error) {
    return [faultyConfig(messageOf(error))];
  }
}

export function parseConfig(text: string, file: string): Config {
  const [document, another] = parseDocuments(text, file);
  if (another)
    throw new Error(
      another.explain({ path: [], message: 'a config holds one document, and this is a second' }),
    );
  if (!document) return configSchema.parse({});
  // A section whose keys are all commented out reads as null.
  const { value } = document;
  const sections = isRecord(value)
    ? Object.fromEntries(Object.entries(value).filter(([, section]) => section !== null))
    : value;
  const parsed = configSchema.safeParse(sections);
  if (parsed.success) return withAbsolutePaths(parsed.data, dirname(file));
  throw new Error(
    problemsOf(parsed.error, configSchema)
      .map((problem) => document.explain(problem))
      .join('\n'),
  );
}

/** Relative to the file, so that the agent and every command mean the same place. */
function withAbsolutePaths(config: Config, folder: string): Config {
  const { stateDir, assetDirs, installerDir, cluster, hub } = config;
  const absolute = (path: string): string => resolve(folder, path);
  return {
    ...config,
    stateDir: absolute(stateDir),
    assetDirs: assetDirs.map(absolute),
    installerDir: installerDir && absolute(installerDir),
    cluster: { ...cluster, kubeconfig: cluster.kubeconfig && absolute(cluster.kubeconfig) },
    hub: hub && { ...hub, kubeconfig: absolute(hub.kubeconfig) },
  };
}
