/** Reads the documents of `apply -f`, `diff -f` and `render -f`. */
import type * as z from 'zod';
import { API_VERSION, GROUP } from '../../api/names.ts';
import { type Metadata, pxeResource, secretResource } from '../../api/pxe.ts';
import { canonicalSpec, type RawSpec } from '../../api/spec.ts';
import { type Problem, problemsOf } from '../../lib/input/problems.ts';
import { isRecord } from '../../lib/json.ts';
import type { Secrets } from '../../api/plan.ts';
import type { LocalMetadata } from '../store/pxes.ts';
import { decodeSecretData } from '../store/secrets.ts';
import type { Edit } from './proposal.ts';
import { type Exported, exportedAs } from './exports.ts';
import type { GivenSpec } from './file-edits.ts';

/** A problem, and the index of the document that has it. */
export interface Finding extends Problem {
  document: number;
}

export interface GivenPxe extends Edit, GivenSpec {
  document: number;
  namespace?: string;
  exported?: Exported;
  /** The spec in its author's own spelling. */
  typed: RawSpec;
}

export interface Resources {
  pxes: GivenPxe[];
  secrets: Secrets;
  findings: Finding[];
}

/** With `namespaces`, a document that names any other is refused. */
export function readResources(documents: unknown[], namespaces?: string[]): Resources {
  const resources: Resources = { pxes: [], secrets: {}, findings: [] };
  const seen = new Set<string>();

  documents.forEach((given, document) => {
    const refuse = (path: Problem['path'], message: string): void =>
      void resources.findings.push({ document, path, message });
    function read<T extends { kind: string; metadata: Metadata }>(
      schema: z.ZodType<T>,
      value: unknown,
    ): T | undefined {
      const parsed = schema.safeParse(value);
      if (!parsed.success)
        return void problemsOf(parsed.error, schema).forEach(({ path, message }) => refuse(path, message));
      const { name, namespace } = parsed.data.metadata;
      if (namespace && namespaces && !namespaces.includes(namespace)) {
        return void refuse(
          ['metadata', 'namespace'],
          `this agent serves the namespace ${namespaces[0]}, not ${namespace}`,
        );
      }
      const id = `${parsed.data.kind} ${name}`;
      if (seen.has(id)) return void refuse(['metadata', 'name'], `${id} is given twice`);
      seen.add(id);
      return parsed.data;
    }

    const value = isRecord(given) ? given : {};
    if (value.kind === 'Secret') {
      const secret = read(secretResource, value);
      if (secret)
        resources.secrets[secret.metadata.name] = { ...decodeSecretData(secret.data), ...secret.stringData };
    } else if (value.kind === 'PXE') {
      const spec = isRecord(value.spec) ? canonicalSpec(value.spec) : value.spec;
      const { metadata } = read(pxeResource, { ...value, spec }) ?? {};
      if (!metadata || !isRecord(spec)) return;
      resources.pxes.push({
        document,
        name: metadata.name,
        namespace: metadata.namespace,
        spec,
        typed: value.spec as RawSpec,
        listsMachines: isRecord(value.spec) && Array.isArray(value.spec.machines),
        exported: exportedAs(metadata),
        metadata: localMetadata(metadata),
      });
    } else
      refuse(
        ['kind'],
        `expected a PXE (${API_VERSION}) or a Secret (v1). Other objects belong in spec.manifests`,
      );
  });
  return resources;
}

/** Without the annotations that kubectl and sync use for their own state. */
export function localMetadata({ labels = {}, annotations = {} }: LocalMetadata): LocalMetadata {
  const own = Object.entries(annotations).filter(
    ([key]) => !key.startsWith(`${GROUP}/`) && !key.startsWith('kubectl.kubernetes.io/'),
  );
  return {
    ...(Object.keys(labels).length > 0 && { labels }),
    ...(own.length > 0 && { annotations: Object.fromEntries(own) }),
  };
}
