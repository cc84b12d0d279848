/** The templates of `spec.autoAdopt`. */
import { ADDRESS } from '../../../api/network.ts';
import { type Plan, PlanError } from '../../../api/plan.ts';
import type { Machine } from '../../../api/pxe.ts';
import { dnsName } from '../../../api/values.ts';
import { networkOf } from './network.ts';
import { renderTemplate, renderValue } from './template.ts';

const PATH = ['spec', 'autoAdopt'];

/** The name and the address of the nth box. */
export function adoptedEntry(
  plan: Plan,
  n: number,
  mac: string,
  site = plan.site,
): Pick<Machine, 'name' | 'address'> {
  const { autoAdopt: rule, vars } = plan.spec;
  const scope = { site, n, mac: mac.replaceAll(':', ''), vars };
  const name = renderTemplate(plan, [...PATH, 'name'], rule?.name ?? '', scope);
  if (!dnsName.max(63).safeParse(name).success)
    throw new PlanError({
      path: [...PATH, 'name'],
      message: `gives ${JSON.stringify(name)}, which is not a valid host name`,
    });
  if (!rule?.address) return { name };
  const address = renderValue(plan, [...PATH, 'address'], rule.address, scope, ADDRESS);
  // It throws unless the address fits the subnet.
  networkOf(plan, { address, vars: {} });
  return { name, address };
}

/** In upper case. Undefined without `match.serials`. */
export function listedSerials(plan: Plan): string[] | undefined {
  const { autoAdopt, vars } = plan.spec;
  const source = autoAdopt?.match.serials;
  if (source === undefined) return undefined;
  return renderTemplate(plan, [...PATH, 'match', 'serials'], source, { site: plan.site, vars })
    .split(/[,\n]/)
    .flatMap((serial) => serial.trim().toUpperCase() || []);
}

/** Throws a `PlanError` now for what would fail when the first or the last box arrives. */
export function checkAutoAdopt(plan: Plan): void {
  if (!plan.spec.autoAdopt) return;
  listedSerials(plan);
  // A preview's placeholder for the site's name is not a valid host name.
  for (const n of [1, plan.spec.autoAdopt.max]) adoptedEntry(plan, n, '52:54:00:12:34:56', 'site');
}
