/** JSON Schemas for editors. */
import * as z from 'zod';
import { configSchema } from '../agent/api/config.ts';
import { pxeResource } from '../agent/api/pxe.ts';

export type JsonSchema = z.core.JSONSchema.JSONSchema;

/** Draft 7 is the newest that every YAML editor reads. */
export const jsonSchemaOf = (schema: z.ZodType): JsonSchema =>
  z.toJSONSchema(schema, { io: 'input', target: 'draft-7' });

export function schemaFiles(): Record<string, string> {
  const file = (title: string, schema: z.ZodType): string =>
    `${JSON.stringify({ title, ...jsonSchemaOf(schema) }, undefined, 2)}\n`;
  return {
    'manifests/schemas/pxe.schema.json': file('PXE', pxeResource),
    'manifests/schemas/config.schema.json': file("pxelet's config", configSchema),
  };
}
