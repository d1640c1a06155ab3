// The first screen: what is wrong now and why, then how things have gone.

import { useLive } from "../../core/live.js";
import { html } from "../../core/view.js";
import { Loaded, Page } from "../../parts/layout.js";
import { Periods } from "../../parts/period.js";
import { useTools } from "../tools.js";
import { Attention } from "./attention.js";
import { History } from "./history.js";

export function Overview({ query }) {
  const tools = useTools();
  const overview = useLive("admin/overview", { window: query.window ?? "1h" }, { every: 5 });
  const windows = html`<${Periods} />`;
  const draw = (listed) => html`
    <${Attention} ...${listed} alerts=${overview.data?.alerts ?? []} />
    <${Loaded} from=${overview}>${(history) => html`<${History} ...${history} listed=${listed.tools} />`}<//>
  `;
  return html`<${Page} title="Overview" actions=${windows}><${Loaded} from=${tools}>${draw}<//><//>`;
}
