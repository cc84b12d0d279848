import * as z from 'zod';
import { isRecord } from '../lib/json.ts';
import { GROUP, VERSION } from './names.ts';
import type { KubeObject } from './object.ts';

export interface Column {
  name: string;
  jsonPath: string;
  type?: 'string' | 'integer' | 'date';
  /** 1: shown only with `-o wide`. */
  priority?: 1;
}

export interface CrdOptions {
  kind: string;
  description: string;
  scope: 'Namespaced' | 'Cluster';
  shortNames?: string[];
  spec?: z.ZodType;
  status: z.ZodType;
  statusSubresource: boolean;
  columns: Column[];
}

/** Raised whenever a schema changes. An agent never replaces a CRD of a higher revision. */
export const CRD_REVISION = 2;
export const CRD_REVISION_ANNOTATION = `${GROUP}/revision`;

export function defineCrd(options: CrdOptions): KubeObject {
  const { kind, description, scope, shortNames, spec, status, statusSubresource } = options;
  const singular = kind.toLowerCase();
  const columns: Column[] = [
    ...options.columns,
    { name: 'Age', jsonPath: '.metadata.creationTimestamp', type: 'date' },
  ];
  // Another version of the agent may have written the status, so none of its fields is required.
  const { required, ...statusSchema } = structuralSchema(status);
  const openAPIV3Schema = {
    type: 'object',
    description,
    ...(spec && { required: ['spec'] }),
    properties: {
      apiVersion: { type: 'string' },
      kind: { type: 'string' },
      metadata: { type: 'object', properties: { name: { type: 'string', maxLength: 63 } } },
      ...(spec && { spec: structuralSchema(spec) }),
      status: statusSchema,
    },
  };
  return {
    apiVersion: 'apiextensions.k8s.io/v1',
    kind: 'CustomResourceDefinition',
    metadata: {
      name: `${singular}s.${GROUP}`,
      annotations: { [CRD_REVISION_ANNOTATION]: String(CRD_REVISION) },
    },
    spec: {
      group: GROUP,
      scope,
      names: {
        kind,
        singular,
        plural: `${singular}s`,
        ...(shortNames && { shortNames }),
        categories: ['pxelet'],
      },
      versions: [
        {
          name: VERSION,
          served: true,
          storage: true,
          ...(statusSubresource && { subresources: { status: {} } }),
          additionalPrinterColumns: columns.map((column) => ({ type: 'string', ...column })),
          schema: { openAPIV3Schema },
        },
      ],
    },
  };
}

function structuralSchema(schema: z.ZodType): Record<string, unknown> {
  return toStructural(z.toJSONSchema(schema, { io: 'input' }));
}

/** Reduces a JSON Schema to what a CRD allows. Defaults go too: planning sets them, so sync sees no edit. */
function toStructural(schema: Record<string, unknown>): Record<string, unknown> {
  const {
    $schema,
    default: unused,
    propertyNames,
    properties,
    items,
    additionalProperties,
    ...rest
  } = schema;
  if (!rest.type) return { ...rest, 'x-kubernetes-preserve-unknown-fields': true };
  if (rest.format === 'date-time') delete rest.pattern;
  if (rest.maximum === Number.MAX_SAFE_INTEGER) delete rest.maximum;
  if (rest.minimum === Number.MIN_SAFE_INTEGER) delete rest.minimum;
  const convert = (child: unknown): unknown => (isRecord(child) ? toStructural(child) : child);
  return {
    ...rest,
    ...(isRecord(properties) && {
      properties: Object.fromEntries(Object.entries(properties).map(([key, child]) => [key, convert(child)])),
    }),
    ...(isRecord(items) && { items: toStructural(items) }),
    ...(isRecord(additionalProperties) && { additionalProperties: toStructural(additionalProperties) }),
  };
}
