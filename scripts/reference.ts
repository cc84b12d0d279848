/** The reference: fields from the schemas, commands from the program, and metrics from their definitions. */
import type { Command } from 'commander';
import type * as z from 'zod';
import { METRICS } from '../agent/daemon/admin/metrics.ts';
import { configSchema } from '../agent/api/config.ts';
import { fleetStatus } from '../agent/api/fleet.ts';
import { machineSpec, machineStatus } from '../agent/api/machine.ts';
import { API_VERSION } from '../agent/api/names.ts';
import { pxeSpec } from '../agent/api/pxe.ts';
import { rolloutSpec, rolloutStatus } from '../agent/api/rollout.ts';
import { pxeStatus } from '../agent/api/status.ts';
import { createProgram } from '../agent/cli/program.ts';
import { code, page, prose, table } from './markdown.ts';
import { type JsonSchema, jsonSchemaOf } from './schemas.ts';

export function referenceFiles(): Record<string, string> {
  const pages = {
    config: page(
      'The config',
      'Facts about this node, in YAML: `--config FILE`, else `$PXELET_CONFIG`, else `/etc/pxelet/config.yaml`. Relative paths start at the folder of the file.',
      editorHint('config'),
      fieldTable(configSchema),
    ),
    pxe: resourcePage('PXE', `A group of machines and how they boot.\n\n${editorHint('pxe')}`, {
      spec: pxeSpec,
      status: pxeStatus,
    }),
    pxemachine: resourcePage(
      'PXEMachine',
      'A machine as the agent sees it. The agent writes it: edit the PXE instead.',
      {
        spec: machineSpec,
        status: machineStatus,
      },
    ),
    pxefleet: resourcePage('PXEFleet', 'The PXEs of one name at all sites. `pxelet hub run` writes it.', {
      status: fleetStatus,
    }),
    pxerollout: resourcePage(
      'PXERollout',
      'One definition of a PXE for many sites. See [Rollouts](../rollouts.md).',
      { spec: rolloutSpec, status: rolloutStatus },
    ),
    commands: commandsPage(createProgram()),
    metrics: page(
      'Metrics',
      "`/metrics` on the admin port also has prom-client's `process_` and `nodejs_` metrics. See [Monitoring](../monitoring.md).",
      table(
        ['Metric', 'Labels', 'Meaning'],
        METRICS.map(({ name, labels, help }) => [code(name), labels.map(code).join(', '), help]),
      ),
    ),
  };
  return Object.fromEntries(Object.entries(pages).map(([name, text]) => [`docs/reference/${name}.md`, text]));
}

function editorHint(name: string): string {
  const file = `manifests/schemas/${name}.schema.json`;
  return `An editor that uses the YAML language server checks and completes a file that begins with \`# yaml-language-server: $schema=PATH\`, where PATH leads to [${file}](../../${file}).`;
}

function resourcePage(kind: string, about: string, halves: Record<string, z.ZodType>): string {
  const sections = Object.entries(halves).flatMap(([name, schema]) => [`## ${name}`, fieldTable(schema)]);
  return page(kind, `\`apiVersion: ${API_VERSION}\`, \`kind: ${kind}\`. ${about}`, ...sections);
}

const fieldTable = (schema: z.ZodType): string =>
  table(['Field', 'Type', 'Default', 'Meaning'], fieldRows(jsonSchemaOf(schema), ''));

const child = (schema: unknown): JsonSchema | undefined =>
  schema && typeof schema === 'object' ? (schema as JsonSchema) : undefined;

function fieldRows(schema: JsonSchema | undefined, path: string): string[][] {
  if (!schema) return [];
  const own = Object.entries(schema.properties ?? {}).flatMap(([key, value]) => {
    const field = child(value) ?? {};
    const name = path ? `${path}.${key}` : key;
    const fallback = JSON.stringify(field.default)?.replace(/^"(.*)"$/, '$1');
    const hasDefault = fallback !== undefined && !['{}', '[]'].includes(fallback);
    const meaning = (field.description ?? '').replace(` Default: ${fallback}.`, '');
    const absent = schema.required?.includes(key) ? 'required' : '';
    return [
      [code(name), typeOf(field), hasDefault ? code(fallback) : absent, prose(meaning)],
      ...fieldRows(field, name),
    ];
  });
  return [
    ...own,
    ...fieldRows(child(schema.items), `${path}[]`),
    ...fieldRows(child(schema.additionalProperties), `${path}.KEY`),
  ];
}

function typeOf(schema: JsonSchema | undefined): string {
  if (schema?.enum) return schema.enum.map((value) => code(String(value))).join(', ');
  if (schema?.anyOf) return [...new Set(schema.anyOf.map(typeOf))].join(' or ');
  if (schema?.type === 'array') return `list of ${typeOf(child(schema.items))}`;
  if (schema?.type === 'object' && !schema.properties)
    return `map of ${typeOf(child(schema.additionalProperties))}`;
  return String(schema?.type ?? 'any');
}

function commandsPage(program: Command): string {
  const section = (command: Command, words: string): string[] => {
    let help = '';
    command.configureHelp({}).configureOutput({
      writeOut: (text) => (help += text),
      getOutHelpWidth: () => 100,
      getOutHasColors: () => false,
    });
    command.outputHelp();
    const below = command.commands.flatMap((sub) => section(sub, `${words} ${sub.name()}`));
    return [`## ${words}`, `\`\`\`\n${help.trim()}\n\`\`\``, ...below];
  };
  return page(
    'Commands',
    'This is what `--help` prints. Every command also takes `--config FILE`.',
    ...section(program, program.name()),
  );
}
