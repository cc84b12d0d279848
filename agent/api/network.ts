/** `spec.network`: how installed machines are addressed. */
import * as z from 'zod';
import { parseIpv4, parseSubnet } from '../lib/ipv4.ts';
import { dnsName, TEMPLATE } from './values.ts';

/** A kind of value that a template may stand for. `read` gives nothing for a text that is not one. */
export interface ValueKind<T> {
  read: (text: string) => T | undefined;
  expected: string;
}

export const SUBNET = { read: parseSubnet, expected: 'a subnet such as 198.51.100.0/24' };
export const ADDRESS = { read: parseIpv4, expected: 'an IPv4 address such as 198.51.100.1' };
export const HOST = {
  read: (text: string): string | undefined => dnsName.safeParse(text.toLowerCase()).data,
  expected: 'a host name or an IPv4 address',
};

/** What a template gives is checked when it is rendered. */
export const templateOf = ({ read, expected }: ValueKind<unknown>): z.ZodString =>
  z
    .string()
    .max(253)
    .refine((text) => TEMPLATE.test(text) || read(text) !== undefined, `expected ${expected}`);

export const network = z
  .strictObject({
    subnet: templateOf(SUBNET)
      .optional()
      .describe("Makes each machine's address static, within this subnet."),
    router: templateOf(ADDRESS).optional().describe('The default gateway of the static addresses.'),
    dns: z
      .array(templateOf(ADDRESS))
      .max(8)
      .default([])
      .describe('The name servers of the static addresses.'),
    ntp: z
      .array(templateOf(HOST))
      .max(8)
      .default([])
      .describe("Time servers, for the image's systemd-timesyncd or chrony."),
    vlan: z
      .int()
      .min(1)
      .max(4094)
      .optional()
      .describe('The tagged VLAN that the address is on. Default: the one that the installer used, if any.'),
  })
  .superRefine(({ subnet, router, dns }, context) => {
    for (const [key, given] of Object.entries({ router, dns: dns[0] }))
      if (given && !subnet)
        context.addIssue({
          code: 'custom',
          path: [key],
          message: 'needs subnet: without it, the machines get this by DHCP',
        });
  });
