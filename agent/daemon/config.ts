import { statSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import { type Config, configSchema } from '../api/config.ts';
import { decodeText, parseDocuments } from '../lib/input/documents.ts';
import { readBytes } from '../lib/input/files.ts';
import { problemsOf } from '../lib/input/problems.ts';
import { isRecord } from '../lib/json.ts';

export const DEFAULT_CONFIG_PATH = '/etc/pxelet/config.yaml';

export function configPath(flag: string | undefined): string {
  return flag ?? (process.env.PXELET_CONFIG || DEFAULT_CONFIG_PATH);
}

/** A file that was named must exist. Without the default one, every key has its default. */
export async function loadConfig(flag: string | undefined): Promise<Config> {
  const file = configPath(flag);
  const isDefault = flag === undefined && file === DEFAULT_CONFIG_PATH;
  if (isDefault && !statSync(file, { throwIfNoEntry: false })) return configSchema.parse({});

  return parseConfig(decodeText(await readBytes(file), file), file);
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
